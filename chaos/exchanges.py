"""Notes from workers' exchanges what no public API tells: which jobs were reserved, and when corrections arrived."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from chaos.records import Journal, Kind, Record, digest
from fleet.store import work
from fleet.store.calls import Request
from fleet.store.formats import HAS_NO_SLOT
from fleet.store.keys import Keys
from fleet.transport.plans import Plan


def record_exchanges(journals: Mapping[str, Journal]) -> None:
    exchange = work.exchange

    def recording(keys: Keys, request: Request, **options: Any) -> Plan[work.Exchanged]:
        journal, corrects = journals[keys.profile], options.get("corrections")
        if corrects:
            journal.note(Kind.CORRECTING, extra=digest(repr(request)))
        reply = yield from exchange(keys, request, **options)
        if corrects:
            journal.note(Kind.CORRECTED, extra=digest(repr(request)))
        if tokens := [claim.token for claim in reply.claim_reply.claims if claim.state == HAS_NO_SLOT]:
            journal.write(*(journal.pack(Kind.RESERVED, token=int(token)) for token in tokens))
        return reply

    work.exchange = recording


def reserved_starts(records: Iterable[Record]) -> Iterator[tuple[float, Record]]:
    """Each with the time at which its worker got it."""
    unstarted = {}
    for record in records:
        if record.kind == Kind.RESERVED:
            # A request that is sent again brings its jobs again.
            unstarted[record.token] = record.time
        elif record.kind == Kind.START and record.token in unstarted:
            yield unstarted.pop(record.token), record

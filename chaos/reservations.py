"""Tells which attempts started as reserved jobs. No public API says so, so workers note it from Redis's replies."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from chaos.records import Journal, Kind, Record
from fleet.store import work
from fleet.store.formats import HAS_NO_SLOT
from fleet.store.keys import Keys
from fleet.transport.plans import Plan


def record_reservations(journals: Mapping[str, Journal]) -> None:
    exchange = work.exchange

    def recording(keys: Keys, *arguments: Any, **options: Any) -> Plan[work.Exchanged]:
        reply, journal = (yield from exchange(keys, *arguments, **options)), journals[keys.profile]
        if tokens := [claim.token for claim in reply.claim_reply.claims if claim.state == HAS_NO_SLOT]:
            journal.write(*(journal.pack(Kind.RESERVED, token=int(token)) for token in tokens))
        return reply

    work.exchange = recording


def reserved_starts(records: Iterable[Record]) -> Iterator[Record]:
    unstarted = set()
    for record in records:
        if record.kind == Kind.RESERVED:
            unstarted.add(record.token)
        elif record.kind == Kind.START and record.token in unstarted:
            unstarted.remove(record.token)
            yield record

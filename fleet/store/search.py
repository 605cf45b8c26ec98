"""Plans for single steps of a search for jobs; see lua/search/."""

import json
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from fleet.errors import UnknownProfile
from fleet.model.job_query import Action, JobQuery
from fleet.model.records import Cause
from fleet.store import formats, outbox
from fleet.store.calls import Reply, Request, call
from fleet.store.keys import Keys
from fleet.transport.plans import Plan

# What the scripts take as a position, apart from "", which is the start.
POSITION = r"[1-9] (?:|\d{1,20}|-?[\d.]{1,30}(?:e[+-]\d{1,3})? \S+ \S*)"

_EPOCH = datetime.fromtimestamp(0, UTC)
_MICROSECOND = timedelta(microseconds=1)


class Found(NamedTuple):
    ids: list[str]
    # Where the next step starts, unless this was the last.
    position: str | None
    # If there are more ids than were asked for, a step from here finds the others again.
    overflow_at: str | None


def now(keys: Keys) -> Plan[datetime]:
    """All that has happened in the profile is at most this late, and all that will happen is later."""
    return _EPOCH + int((yield from call("read_stamp", keys, {}, durable=False))["stamp"]) * _MICROSECOND


def _arguments(query: JobQuery, position: str) -> dict[str, object]:
    """The query's times must not be ages."""
    filters = {"task": query.task, "key": query.key, "error": query.error, "cause": query.cause}
    if query.id:
        filters["id_prefix" if query.id.endswith("*") else "id"] = query.id.removesuffix("*")
    for name, moment in (("since", query.since), ("until", query.until)):
        assert moment is None or isinstance(moment, datetime)
        filters[name] = str((moment - _EPOCH) // _MICROSECOND) if moment else None
    given = {name: value for name, value in filters.items() if value}
    return {"which": query.which, "position": position, "filters": json.dumps(given)}


def _position(reply: Reply, field: str = "position") -> str | None:
    return reply[field].decode() if reply[field] else None


def find(keys: Keys, query: JobQuery, position: str, most: int) -> Plan[Found]:
    reply = yield from call("find_jobs", keys, _arguments(query, position) | {"most": most}, durable=False)
    return Found(reply["ids"].decode().split(), _position(reply), _position(reply, "overflow_at"))


def count_causes(keys: Keys, query: JobQuery, position: str) -> Plan[tuple[list[Cause], str | None]]:
    reply = yield from call("count_causes", keys, _arguments(query, position), durable=False)
    causes = []
    for *texts, count, first_ms, last_ms, short_id in reply["causes"]:
        # A long message is cut by the byte.
        cause_id, task, kind, message = (text.decode(errors="ignore") for text in texts)
        first_at, last_at = formats.read_time(int(first_ms)), formats.read_time(int(last_ms))
        job_id = formats.job_id(keys.profile, short_id.decode())
        causes.append(Cause(cause_id, task, kind, message, count, first_at, last_at, job_id))
    return causes, _position(reply)


def act(keys: Keys, request: Request, query: JobQuery, position: str, action: Action) -> Plan[tuple[int, str | None]]:
    """Returns to how many jobs it did that, and the next position. The query must have an `until`."""
    assert query.until
    arguments = _arguments(query, position) | {"sender": request[0], "number": request[1]}
    reply = yield from call("act_on_jobs", keys, arguments | {"action": "forget" if action == "discard" else action})
    yield from outbox.flush_after(keys, reply)
    return reply["done"], _position(reply)


def latest_ended(keys: Keys, limit: int) -> Plan[tuple[list[str], bool]]:
    """The ids of the last jobs to end, newest first, and whether there may be more."""
    try:
        found = yield from find(keys, JobQuery(keys.profile, "ended"), "", limit)
    except UnknownProfile:
        return [], False
    return found.ids[:limit], bool(found.position or found.overflow_at)

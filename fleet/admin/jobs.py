"""Plans that read what a job carries, and why it waits, without the user's code."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, overload

from fleet.client.backend import Backend
from fleet.client.job import split_id
from fleet.codec import Codec
from fleet.codec.classes import Unknown
from fleet.errors import DecodeError
from fleet.model import envelope, step_values
from fleet.model.flows import FLOW_MARK
from fleet.model.job_query import JobQuery
from fleet.model.records import Attempt, JobInfo, State
from fleet.store import jobs, limit_metrics, search
from fleet.store.step_values import fetch
from fleet.transport.plans import Plan

Item = TypeVar("Item")


@dataclass(frozen=True)
class Page(Sequence[Item]):
    """Some jobs or schedules. Pass `cursor` back for the next page; it is None on the last."""

    items: list[Item]
    cursor: str | None

    @overload
    def __getitem__(self, index: int) -> Item: ...
    @overload
    def __getitem__(self, index: slice) -> list[Item]: ...
    def __getitem__(self, index: int | slice) -> Item | list[Item]:
        return self.items[index]

    def __iter__(self) -> Iterator[Item]:
        return iter(self.items)

    def __len__(self) -> int:
        return len(self.items)


def read_attempts(backend: Backend, job_id: str) -> Plan[list[Attempt]]:
    profile, short_id = split_id(job_id)
    return jobs.attempts(backend.keys(profile), short_id)


def is_dead_letter(backend: Backend, info: JobInfo) -> Plan[bool]:
    """A job that has expired is one only if it had been tried, which its JobInfo does not always show."""
    if info.state is not State.EXPIRED:
        return info.state is State.FAILED
    profile, short_id = split_id(info.id)
    return bool((yield from search.find(backend.keys(profile), JobQuery(profile, "dead", id=short_id), "", 1)).ids)


def why_it_waits(backend: Backend, info: JobInfo) -> Plan[str | None]:
    """None unless it is too large for a limit that has been lowered."""
    if info.state is State.RUNNING or info.state.ended:
        return None
    profile, short_id = split_id(info.id)
    why = yield from limit_metrics.why_oversized(backend.keys(profile), short_id)
    return why and f"it {why}, so it cannot start until that is raised"


def read_contents(backend: Backend, info: JobInfo) -> Plan[dict[str, Any]]:
    """A dict with `args`, `kwargs` and any `headers`, or `result`, or why they are `unreadable`.

    An instance comes as its fields.
    """
    codec, (profile, short_id) = Codec(Unknown(), backend.registry.max_payload), split_id(info.id)
    keys = backend.keys(profile)
    try:
        if info.state is State.SUCCEEDED:
            [outcome] = yield from jobs.collect(keys, [short_id])
            value = outcome.partition(b"\n")[2] if isinstance(outcome, bytes) else b""
            if value and value[0] == FLOW_MARK:
                data, _ = yield from fetch(keys, value[1:])
                return {"result": step_values.read(data, codec, "the result")}
            return {"result": codec.decode(value, "the result")} if value else {}
        payload = (yield from jobs.payload(keys, short_id)) or b""
        (args, kwargs), headers = envelope.read_call(payload, codec), envelope.read_headers(payload)
    except DecodeError as error:
        return {"unreadable": str(error)}
    return {"args": args, "kwargs": kwargs} | ({"headers": headers} if headers else {})

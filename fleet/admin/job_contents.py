"""What a job carries, for those who show it without the user's code."""

from typing import Any

from fleet.client.backend import Backend
from fleet.client.job import split_id
from fleet.codec import Codec
from fleet.codec.classes import Unknown
from fleet.errors import DecodeError
from fleet.model.records import JobInfo, State
from fleet.store import jobs
from fleet.transport.plans import Plan


def read_contents(backend: Backend, info: JobInfo) -> Plan[dict[str, Any]]:
    """`args` and `kwargs`, or `result`, or why they are `unreadable`. An instance comes back as its parts."""
    codec, (profile, short_id) = Codec(Unknown(), backend.registry.max_payload), split_id(info.id)
    keys = backend.keys(profile)
    try:
        if info.state is State.SUCCEEDED:
            [outcome] = yield from jobs.collect(keys, [short_id])
            value = outcome.partition(b"\n")[2] if isinstance(outcome, bytes) else b""
            return {"result": codec.decode(value, "the result")} if value else {}
        args, kwargs = codec.decode_call((yield from jobs.payload(keys, short_id)) or b"")
    except DecodeError as error:
        return {"unreadable": str(error)}
    return {"args": args, "kwargs": kwargs}

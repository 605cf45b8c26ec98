"""The plan by which a caller records the success of a job that it has run."""

from fleet.store import blobs, work
from fleet.store.calls import Request, call
from fleet.store.formats import Settlement
from fleet.store.keys import Keys
from fleet.transport.plans import Plan


def record(
    keys: Keys, request: Request, settlement: Settlement, *, worker: str, timings: str, likely_plain: bool
) -> Plan[bool]:
    """False if the job had ended or lost its lease. A wrong `likely_plain` costs only time."""
    short_id, token, action, report = settlement
    if likely_plain and len(report) <= blobs.MAX_INLINE:
        arguments = {"sender": request[0], "number": request[1], "timings": timings}
        arguments |= {"id": short_id, "token": token, "action": action, "report": report}
        if (yield from call("succeed", keys, arguments))["recorded"]:
            return True
    reply = yield from work.exchange(keys, request, worker=worker, settle=[settlement], timings=timings, waits=False)
    return not reply.refused

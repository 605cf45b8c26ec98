"""The upgrade from format 1. lua/migrations has its scripts."""

import logging
import time
from functools import partial
from itertools import accumulate
from typing import Any, Literal

from fleet.model import envelope
from fleet.store import blobs
from fleet.store.keys import Keys
from fleet.transport.plans import Plan, pause, plain
from fleet.util import checks
from fleet.util.log_events import event

# How long a producer's call waits for the old workers to finish their jobs. A `patient` caller, such as a worker,
# waits for one lease, which is how long the slots of jobs that it cut short would stay taken.
PRODUCER_WAIT_SECONDS = 2.0
_POLL_SECONDS = 0.02
_STEP_BYTES = 256 * 1024


def upgrade(keys: Keys, *, takes_over: bool, patient: bool) -> Plan[bool]:
    """Any number of processes may do this at once, and one that is killed leaves the rest to the next.

    Only a caller that `takes_over` begins it. If the earlier release still has workers or leases, it tells those
    workers to drain and waits a while for them. Any other caller only helps to finish, or else gets False.
    """
    reply = yield from _step(keys, "if unused" if takes_over else "never")
    if reply["stage"] == b"not begun":
        if not takes_over:
            return False
        yield from _wait_for_old_workers(keys, reply["lease_ms"] / 1000 if patient else PRODUCER_WAIT_SECONDS)
    while reply["stage"] != b"done":
        if reply["windows"]:
            for record in (yield plain(b"HMGET", keys.named("jobs"), *reply["windows"])):
                yield from _convert_window(keys, record or b"")
        reply = yield from _step(keys, "now")
    return True


def _step(keys: Keys, begin: Literal["never", "if unused", "now"]) -> Plan[dict[str, Any]]:
    command = keys.command("upgrade", {"begin": begin})
    assert command.script
    reply = dict(zip(command.script.reply, (yield command), strict=True))
    if reply["completed"]:
        event(logging.INFO, "profile_upgraded", f"profile {keys.profile} is now in format 2", profile=keys.profile)
    return reply


def _wait_for_old_workers(keys: Keys, seconds: float) -> Plan[None]:
    """Each look also tells the workers that have started since the last one to drain."""
    message = (
        f"profile {keys.profile} is in use by an older release of Fleet, whose workers were told to finish their jobs"
        f" and exit; waiting up to {checks.show_duration(seconds)} before upgrading it"
    )
    event(logging.WARNING, "upgrade_waiting", message, profile=keys.profile)
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        yield pause(_POLL_SECONDS)
        if (yield from _step(keys, "if unused"))["stage"] != b"not begun":
            return


def _convert_window(keys: Keys, record: bytes) -> Plan[None]:
    """A window that had taken its items was `<entry>\\nwindow <ref> <key> <overlap> <length>...\\n<the items>`."""
    entry, _, payload = record.partition(b"\n")
    if not payload:
        # Another client has converted it.
        return
    head, _, body = payload.partition(b"\n")
    overlap, *lengths = map(int, head.split(b" ")[3:])
    ends = list(accumulate(lengths))
    items = [body[start:end] for start, end in zip([0, *ends], ends, strict=False)]

    def send(first: int, last: int, uploads: blobs.Uploads) -> Plan[None]:
        arguments = {"entry": entry, "first": first, "count": len(items), "overlap": overlap, "bytes": len(body)}
        payloads = blobs.upload_items(uploads, list(map(envelope.pack, items[first:last])))
        arguments |= {"payloads": payloads, "uploads": uploads.argument}
        yield keys.command("upgrade_window", arguments, before=uploads.commands)

    first = 0
    for last, end in enumerate(ends[:-1], 1):
        if end - (ends[first - 1] if first else 0) >= _STEP_BYTES:
            yield from blobs.with_uploads(keys, partial(send, first, last))
            first = last
    yield from blobs.with_uploads(keys, partial(send, first, len(items)))

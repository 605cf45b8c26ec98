"""The upgrade from format 1. lua/migrations has its scripts."""

import re
from functools import partial
from itertools import accumulate

from fleet.store import blobs
from fleet.store.keys import Keys
from fleet.transport.plans import Plan, plain

# Scripts gave windows ids of 20 characters, and clients gave all other jobs 14.
_WINDOW_IDS = "?" * 20
_OLD_OPTION = re.compile(rb" window=(open|frozen)$")
_MOST_SCANNED = 1000
_STEP_BYTES = 256 * 1024


def upgrade(keys: Keys, only_if_unused: bool) -> Plan[bool]:
    scanned = b""
    while True:
        command = keys.command("upgrade_keys", {"only_if_unused": only_if_unused, "windows_scanned": scanned})
        assert command.script
        reply = dict(zip(command.script.reply, (yield command), strict=True))
        if reply["stage"] in (b"done", b"in use"):
            return bool(reply["stage"] == b"done")
        if reply["stage"] == b"windows" and reply["run_id"]:
            yield from _convert_windows(keys)
            scanned = reply["run_id"]


def _convert_windows(keys: Keys) -> Plan[None]:
    """A plain scan, since a script would have to copy every record that it passed over."""
    cursor, count = b"0", 8
    while True:
        cursor, found = yield plain(b"HSCAN", keys.named("jobs"), cursor, "MATCH", _WINDOW_IDS, "COUNT", str(count))
        for record in found[1::2]:
            yield from _convert_window(keys, record)
        if cursor == b"0":
            return
        count = min(2 * count, _MOST_SCANNED) if sum(map(len, found)) < _STEP_BYTES else max(1, count // 4)


def _convert_window(keys: Keys, record: bytes) -> Plan[None]:
    """A window that had taken its items was `<entry>\\nwindow <ref> <key> <overlap> <length>...\\n<the items>`."""
    entry, _, payload = record.partition(b"\n")
    if not payload.startswith(b"window ") and not _OLD_OPTION.search(entry):
        return
    head, _, body = payload.partition(b"\n")
    overlap, *lengths = map(int, head.split(b" ")[3:] or [b"0"])
    ends = list(accumulate(lengths))
    items = [body[start:end] for start, end in zip([0, *ends], ends, strict=False)]

    def send(first: int, last: int, uploads: blobs.Uploads) -> Plan[None]:
        arguments = {"entry": entry, "first": first, "count": len(items), "overlap": overlap, "bytes": len(body)}
        arguments |= {"payloads": blobs.upload_items(uploads, items[first:last]), "uploads": uploads.argument}
        yield keys.command("upgrade_window", arguments, before=uploads.commands)

    first = 0
    for last, end in enumerate(ends[:-1], 1):
        if end - (ends[first - 1] if first else 0) >= _STEP_BYTES:
            yield from blobs.with_uploads(keys, partial(send, first, last))
            first = last
    yield from blobs.with_uploads(keys, partial(send, first, len(items)))

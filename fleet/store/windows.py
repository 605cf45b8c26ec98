"""Plans for windows."""

from collections.abc import Sequence
from datetime import datetime

from fleet.model.window import WindowSettings
from fleet.store import blobs
from fleet.store.calls import Reply, Request, call
from fleet.store.keys import Keys
from fleet.transport.plans import Plan

MAX_ADD = 1000


def add(
    keys: Keys,
    request: Request,
    *,
    names: Sequence[str],
    key: str,
    settings: WindowSettings,
    items: Sequence[tuple[str, bytes]],
    behind: int = 0,
) -> Plan[str]:
    """Offers (id, envelope) pairs. Returns a letter for each until the queue was full: "+", or "=" for a repeat.

    `names` is the window's name, and then its aliases.
    """
    ids, payloads = zip(*items, strict=True)
    arguments = {"sender": request[0], "number": request[1], "tasks": " ".join(names), "key": key, "behind": behind}
    arguments |= {"ids": ids, "max_items": settings.max_items, "overlap": settings.overlap}
    arguments |= {f"{name}_ms": round(getattr(settings, name) * 1000) for name in ("quiet", "max_wait", "remember")}

    def send(uploads: blobs.Uploads) -> "Plan[Reply]":
        stored = {"payloads": blobs.upload_items(uploads, payloads), "uploads": uploads.argument}
        return call("add_items", keys, arguments | stored, before=uploads.commands, takes_over=True)

    letters: bytes = (yield from blobs.with_uploads(keys, send))["letters"]
    return letters.decode()


def flush(keys: Keys, request: Request, *, names: Sequence[str], key: str) -> Plan[int]:
    arguments = {"sender": request[0], "number": request[1], "tasks": " ".join(names), "key": key}
    waiting: int = (yield from call("flush", keys, arguments, takes_over=True))["waiting"]
    return waiting


def drop_items(keys: Keys, request: Request, cursor: bytes, until: datetime) -> Plan[tuple[int, int, bytes | None]]:
    """One step of deleting the items that wait. Returns the fields of its reply. The first cursor is b"0"."""
    arguments = {"sender": request[0], "number": request[1], "cursor": cursor}
    reply = yield from call("drop_items", keys, arguments | {"until_ms": round(until.timestamp() * 1_000_000) // 1000})
    return reply["cancelled"], reply["dropped"], reply["cursor"]

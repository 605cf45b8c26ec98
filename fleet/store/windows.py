"""Plans for windows."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

from fleet.model.window import WindowSettings
from fleet.store import work
from fleet.store.calls import script
from fleet.store.keys import Keys
from fleet.store.senders import Request
from fleet.transport.plans import Plan

MAX_ADD = 1000


def add(
    keys: Keys,
    request: Request,
    *,
    task: str,
    key: str,
    settings: WindowSettings,
    items: Sequence[tuple[str, bytes]],
    behind: int = 0,
) -> Plan[str]:
    """Offers (id, payload) pairs. Returns a letter for each until the queue was full: "+", or "=" for a repeat."""
    quiet, max_wait, remember = (round(each * 1000) for each in (settings.quiet, settings.max_wait, settings.remember))
    rules = (settings.max_items, quiet, max_wait, settings.overlap, remember)
    fields: Iterable[Any] = chain.from_iterable(items)
    command = script("add", keys, *request, task, key, behind, *rules, bulk=fields)
    letters: bytes = yield from work.after_maintenance(keys, command)
    return letters.decode()


def flush(keys: Keys, request: Request, *, task: str, key: str) -> Plan[int]:
    waiting: int = yield script("flush", keys, *request, task, key)
    return waiting

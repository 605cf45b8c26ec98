"""Plans that list a profile's busiest keys, its slot() holders, and the items that wait for a window."""

from fleet.admin.jobs import Page
from fleet.admin.listing import scan_cursor
from fleet.admin.profiles import checked_keys
from fleet.client.backend import Backend
from fleet.store import usage
from fleet.store.usage import Buffer, BusiestKeys, KeyUse, SlotHolder
from fleet.transport.plans import Plan

# A step reads about 1,000 keys, or 100 buffers.
_MOST_KEY_STEPS, _MOST_BUFFER_STEPS = 100, 20


def busiest_keys(backend: Backend, profile: str, limit: int) -> Plan[BusiestKeys]:
    """Those with the most unfinished jobs. It looks at about 100,000 keys at most."""
    keys, cursor, seen = checked_keys(backend, profile), "0", 0
    found: dict[str, KeyUse] = {}
    for _ in range(_MOST_KEY_STEPS):
        page, cursor = yield from usage.busiest_keys(keys, limit, cursor)
        found |= {each.key: each for each in page.found}
        seen += page.seen
        if cursor == "0":
            seen = page.total
            break
    busiest = sorted(found.values(), key=lambda each: (-each.unfinished, each.key))[:limit]
    return BusiestKeys(busiest, seen, page.total)


def list_slot_holders(backend: Backend, profile: str, limit: int, cursor: str | None) -> Plan[Page[SlotHolder]]:
    # One more than was asked for shows whether there is another page.
    found = yield from usage.slot_holders(checked_keys(backend, profile), limit + 1, cursor or "")
    longest_first = sorted(found[:limit], key=lambda holder: holder.started_at)
    return Page(longest_first, found[limit - 1].id if len(found) > limit else None)


def list_buffers(backend: Backend, profile: str, cursor: str | None) -> Plan[Page[Buffer]]:
    """Among many idle keys, a page may be empty and still have a cursor."""
    keys, cursor = checked_keys(backend, profile), scan_cursor(cursor, "window items")
    for _ in range(_MOST_BUFFER_STEPS):
        found, cursor = yield from usage.buffers(keys, cursor)
        if found or cursor == "0":
            break
    found.sort(key=lambda buffer: (not buffer.stuck, buffer.oldest_at or 0, buffer.key))
    return Page(found, None if cursor == "0" else cursor)

"""What listings share: checking a cursor, and passing over a profile that cannot be read."""

from typing import TypeVar

from fleet.errors import ConfigError, FleetError, NewerFormat, Unavailable, UnknownProfile
from fleet.transport.plans import Plan

T = TypeVar("T")

# Why each profile that a listing has passed over could not be read.
Unreadable = dict[str, FleetError]


def scan_cursor(cursor: object, what: str) -> str:
    """Checks the cursor of a page that one of Redis's scans gave. None is the start."""
    if cursor is None:
        return "0"
    if not (isinstance(cursor, str) and cursor.isascii() and cursor.isdigit() and len(cursor) < 20):
        raise ConfigError(f"{cursor!r} is not the cursor of a page of {what}")
    return cursor


def one_of_many(profile: str, plan: Plan[T], unreadable: Unreadable | None) -> Plan[T | None]:
    """Runs one profile's part of a listing. None if the profile has been deleted, or if it cannot be read.

    If its shard is down, or its format is another release's, the error goes into `unreadable`. A caller that has no use
    for part of a list gives None, and gets the error raised.
    """
    try:
        return (yield from _waiting_once(plan))
    except UnknownProfile:
        return None
    except (Unavailable, NewerFormat) as error:
        if unreadable is None:
            raise
        unreadable[profile] = error
        return None


def _waiting_once(plan: Plan[T]) -> Plan[T]:
    """A shard that is down then costs a listing one timeout, and not one for each of its profiles."""
    try:
        command = next(plan)
        while True:
            try:
                reply = yield command._replace(one_of_many=True)
            except FleetError as error:
                command = plan.throw(error)
            else:
                command = plan.send(reply)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]

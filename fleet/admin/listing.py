"""Reading every profile, when some may be on a shard that is down, or in the format of another release."""

from typing import TypeVar

from fleet.errors import FleetError, NewerFormat, Unavailable, UnknownProfile
from fleet.transport.plans import Plan

T = TypeVar("T")

# Why each profile that a listing has passed over could not be read.
Unreadable = dict[str, FleetError]


def one_of_many(profile: str, plan: Plan[T], unreadable: Unreadable | None) -> Plan[T | None]:
    """Runs one profile's part of a listing. None if the profile has been deleted, or if it cannot be read.

    In the second case the error goes into `unreadable`. A caller that has no use for part of a list gives None, and
    gets the error raised.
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

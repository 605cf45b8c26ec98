"""Plans that drop the work which waits in a profile, and that delete a profile."""

import contextlib
from functools import partial

from fleet.admin import search
from fleet.admin.profiles import checked_keys
from fleet.admin.schedules import delete_schedule
from fleet.admin.search import OnStep
from fleet.client.backend import Backend
from fleet.errors import FleetError, UnknownProfile
from fleet.model.job_query import JobQuery
from fleet.store import deleted_keys, deletion, jobs, outbox, profiles, published, schedules, windows
from fleet.store import search as stored_search
from fleet.store.keys import Keys
from fleet.transport.plans import Plan
from fleet.util.text import many

# Jobs may be submitted during a deletion, and cancelled flows queue their on_failure steps.
_MOST_ROUNDS = 5


def purge(backend: Backend, profile: str, on_step: OnStep) -> Plan[tuple[int, int]]:
    """Cancels the jobs that wait, and deletes the window items that do. Returns how many of each."""
    keys = checked_keys(backend, profile)
    # These go first, since the end of one window makes a job of the next.
    items = yield from _drop_items(backend, keys, on_step)
    return (yield from search.act_on_all(backend, JobQuery(keys.profile, "waiting"), "cancel", on_step)), items


def _drop_items(backend: Backend, keys: Keys, on_step: OnStep) -> Plan[int]:
    now, total = (yield from backend.declaring(keys.profile, partial(stored_search.now, keys))), 0
    cursor: bytes | None = b"0"
    while cursor:
        with backend.sender() as sender:
            dropped, cursor = yield from windows.drop_items(keys, sender.next(), cursor, now)
        total += dropped
        on_step(dropped)
    return total


def check_unused(keys: Keys) -> Plan[deletion.InUse]:
    """A worker would declare the profile again, and running work would no longer count against its budget."""
    found = yield from deletion.begin(keys)
    if found.workers:
        raise FleetError(f"profile {keys.profile!r} has {many(found.workers, 'live worker')}; stop its workers first")
    if found.leases:
        raise FleetError(
            f"profile {keys.profile!r} has {many(found.leases, 'running job')} or slot() holders; try again once they"
            " have ended, or their leases have run out"
        )
    return found


def delete_profile(backend: Backend, profile: str, on_step: OnStep) -> Plan[None]:
    """If it is interrupted, running it again completes it."""
    keys = checked_keys(backend, profile)
    with contextlib.suppress(UnknownProfile):
        yield from check_unused(keys)
        yield from _delete_schedules(backend, keys)
        yield from _end_all_work(backend, keys, on_step)
    yield from deleted_keys.empty(keys)
    for other in (yield from profiles.names(backend.namespace)):
        with contextlib.suppress(UnknownProfile):
            yield from deletion.tell(backend.keys(other), keys.profile)
    yield from published.delete(backend.namespace, keys.profile)
    yield from deletion.unlist(keys)
    # A producer may have declared it again meanwhile.
    if (yield from profiles.is_declared(keys)):
        yield from profiles.enlist(keys)


def _delete_schedules(backend: Backend, keys: Keys) -> Plan[None]:
    """The names of those that were put are listed outside the profile too."""
    after = ""
    while page := (yield from schedules.page(keys, after, jobs.MAX_PAGE)):
        after = page[-1].id
        for stored in page:
            if schedules.declared_task(stored.id) is None:
                yield from delete_schedule(backend, stored.name)


def _end_all_work(backend: Backend, keys: Keys, on_step: OnStep) -> Plan[None]:
    """Jobs end in the usual way, so that their callers and the flows of other profiles hear of it."""
    for _ in range(_MOST_ROUNDS):
        found = yield from check_unused(keys)
        yield from _drop_items(backend, keys, on_step)
        yield from search.act_on_all(backend, JobQuery(keys.profile, "unfinished"), "cancel", on_step)
        if found.has_flows:
            yield from search.act_on_all(backend, JobQuery(keys.profile, "ended"), "forget", lambda count: None)
        yield from outbox.flush(keys, (yield from deletion.begin(keys)).receivers, outbox.ALONE_SECONDS)
        if (found := (yield from deletion.begin(keys, found.declared_at))).is_deleted:
            return
    if found.receivers:
        raise FleetError(
            f"profile {keys.profile!r} is not deleted yet, since its flows have messages for profile"
            f" {found.receivers[0]!r} that are not delivered; try again once that can be reached"
        )
    raise FleetError(f"profile {keys.profile!r} is not deleted, since jobs keep arriving; stop its producers first")

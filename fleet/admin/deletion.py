"""Plans that drop the work which waits in a profile, and that delete a profile."""

import contextlib
from datetime import datetime

from fleet.admin import search
from fleet.admin.profiles import checked_keys
from fleet.admin.schedules import delete_schedule
from fleet.admin.search import OnStep
from fleet.client.backend import Backend
from fleet.errors import FleetError, UnknownProfile
from fleet.model.job_query import JobQuery
from fleet.store import deleted_keys, deletion, jobs, outbox, profiles, published, schedules, windows, work
from fleet.store import search as stored_search
from fleet.store.keys import Keys
from fleet.transport.plans import Plan, pause
from fleet.util.text import many

# Jobs may be submitted during a deletion, and cancelled flows queue their on_failure steps.
_MOST_ROUNDS = 5


def purge(backend: Backend, profile: str, until: datetime, on_step: OnStep) -> Plan[tuple[int, int]]:
    """Cancels the jobs that waited by that time, and deletes the window items that did. Returns how many of each."""
    keys = checked_keys(backend, profile)
    # These go first, since the end of one window makes a job of the next.
    windows_cancelled, items = yield from _drop_items(backend, keys, until, on_step)
    cancelled = yield from search.act_on_all(backend, JobQuery(keys.profile, "waiting", until=until), "cancel", on_step)
    return windows_cancelled + cancelled, items


def _drop_items(backend: Backend, keys: Keys, until: datetime, on_step: OnStep) -> Plan[tuple[int, int]]:
    cancelled = dropped = 0
    cursor: bytes | None = b"0"
    while cursor:
        with backend.sender() as sender:
            more_jobs, more_items, cursor = yield from windows.drop_items(keys, sender.next(), cursor, until)
        cancelled, dropped = cancelled + more_jobs, dropped + more_items
        on_step(more_jobs + more_items)
    return cancelled, dropped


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
        yield from _make_undeclared(backend, keys, on_step)
    yield from deleted_keys.empty(keys)
    yield from published.delete(backend.namespace, keys.profile)
    yield from _tell_others(backend, keys)
    yield from deletion.unlist(keys)
    # A producer may have declared it again meanwhile.
    if (yield from profiles.is_declared(keys)):
        yield from profiles.enlist(keys)


def _make_undeclared(backend: Backend, keys: Keys, on_step: OnStep) -> Plan[None]:
    """Jobs end in the usual way, so that their callers and the flows of other profiles hear of it."""
    for _ in range(_MOST_ROUNDS):
        declared_at = (yield from check_unused(keys)).declared_at
        yield from _catch_up(keys)
        yield from _drop_items(backend, keys, (yield from stored_search.now(keys)), on_step)
        yield from search.act_on_all(backend, JobQuery(keys.profile, "unfinished"), "cancel", on_step)
        # What has ended is left alone for as long as the profile may yet stay.
        if (found := (yield from _flush_outbox(keys))).has_jobs or found.receivers:
            continue
        yield from deletion.forget_flows(keys)
        yield from _flush_outbox(keys)
        yield from _delete_schedules(backend, keys)
        if (found := (yield from deletion.begin(keys, declared_at))).is_deleted:
            return
    why = (
        f"its flows have messages for profile {found.receivers[0]!r}; try again once that can be reached"
        if found.receivers
        else "jobs keep arriving; stop its producers first"
    )
    raise FleetError(f"the jobs of profile {keys.profile!r} have been cancelled, but it is not deleted, since {why}")


def _catch_up(keys: Keys) -> Plan[None]:
    """Does what a worker would have. A step of another profile's flow may wait behind a dead worker's lease."""
    while (maintained := (yield from work.maintain(keys))).next_in == 0 or maintained.in_grace:
        if maintained.next_in:
            yield pause(maintained.next_in)


def _flush_outbox(keys: Keys) -> Plan[deletion.InUse]:
    yield from outbox.flush(keys, (yield from deletion.begin(keys)).receivers, outbox.ALONE_SECONDS)
    return (yield from deletion.begin(keys))


def _delete_schedules(backend: Backend, keys: Keys) -> Plan[None]:
    """The names of those that were put are listed outside the profile too."""
    after = ""
    while page := (yield from schedules.page(keys, after, jobs.MAX_PAGE)):
        after = page[-1].id
        for stored in page:
            if schedules.declared_task(stored.id) is None:
                yield from delete_schedule(backend, stored.name)


def _tell_others(backend: Backend, keys: Keys) -> Plan[None]:
    failed: dict[str, FleetError] = {}
    for other in (yield from profiles.names(backend.namespace)):
        try:
            yield from deletion.tell(backend.keys(other), keys.profile)
        except UnknownProfile:
            pass
        except FleetError as error:
            failed[other] = error
    if failed:
        other, first_error = next(iter(failed.items()))
        raise FleetError(
            f"profile {keys.profile!r} is deleted, but the flows of profile {other!r} could not be told: {first_error};"
            " run this again once they can"
        )

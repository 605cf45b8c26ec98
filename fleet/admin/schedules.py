"""Plans that put, delete and read schedules by name, across profiles."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any

from fleet.admin.jobs import Page
from fleet.admin.listing import Unreadable, one_of_many
from fleet.client.backend import Backend
from fleet.client.schedules import delete_from, finish_move
from fleet.client.submitter import Submitter
from fleet.codec import Codec
from fleet.codec.classes import Unknown
from fleet.errors import ConfigError, DecodeError, PayloadTooLarge, UnknownProfile
from fleet.model import envelope
from fleet.model.job_options import read_label
from fleet.model.schedule import Schedule, ScheduleInfo
from fleet.model.submissions import NO_HOOKS
from fleet.store import blobs, formats, jobs, profiles, schedules
from fleet.store.schedules import Stored
from fleet.transport.plans import Plan
from fleet.util import checks

# Scripts copy a schedule's arguments at every tick, so they may take no more than what a job keeps inline.
MAX_BYTES = blobs.MAX_INLINE

_CURSOR = re.compile(r"([\w.-]+):([\w.:%~!-]+)")


def put_schedule(
    submitter: Submitter, name: str, schedule: Schedule, args: Sequence[object], kwargs: Mapping[str, object]
) -> Plan[None]:
    """Checks and encodes the call at once, in the caller's thread and context."""
    job = submitter.new_job(args, kwargs, NO_HOOKS)
    if len(job.payload) > MAX_BYTES:
        raise PayloadTooLarge(
            f"a schedule's arguments and headers may take {MAX_BYTES:,} bytes, and these take {len(job.payload):,};"
            " pass an id instead"
        )
    backend, task = submitter.backend, submitter.task
    keys = backend.keys(task.profile)
    options = {option: value for option, value in submitter.options.items() if option != "headers"}
    options |= {"key": job.key} if job.key else {}

    def plan() -> Plan[None]:
        # This comes first, so that a profile that is misspelt or out of reach does not cost the schedule that there is.
        if not (yield from profiles.is_declared(keys)):
            raise UnknownProfile(task.profile)
        yield from jobs.check_resources(keys, [(job.resources, job.key)])
        version, others = yield from schedules.claim_name(backend.namespace, name, task.profile)
        if others:
            move = schedules.Move(version, others, str(schedule))
            yield from schedules.begin_move(keys, name, move, task.name, options, job.payload)
            yield from finish_move(backend, task.profile, name, move, task.name, options, job.payload)
        else:
            yield from schedules.put(keys, name, version, schedule, task.name, options, job.payload)

    return backend.declaring(task.profile, plan)


def delete_schedule(backend: Backend, name: str) -> Plan[bool]:
    version, holders = yield from schedules.claim_name(backend.namespace, name, "")
    existed = yield from delete_from(backend, holders, name, version)
    if holders:
        yield from schedules.settle_name(backend.namespace, name, "", version)
    return existed


def get_schedule(backend: Backend, name: str) -> Plan[tuple[str, Stored] | None]:
    for profile in (yield from schedules.profiles_of(backend.namespace, name)):
        with contextlib.suppress(UnknownProfile):
            if stored := (yield from schedules.find(backend.keys(profile), name)):
                return profile, stored
    return None


def list_schedules(
    backend: Backend, profile: str | None, limit: int, cursor: str | None, unreadable: Unreadable | None = None
) -> Plan[Page[tuple[str, Stored]]]:
    """Each schedule comes with the name of its profile."""
    limit, place = checks.count("limit", limit, 1, jobs.MAX_PAGE), _CURSOR.fullmatch(str(cursor))
    if cursor and not place:
        raise ConfigError(f"{cursor!r} is not a cursor; pass the one that the page before gave")
    first, after = place.groups() if place else ("", "")
    names = {profile} if profile else {*(yield from profiles.names(backend.namespace)), *backend.registry.profiles}
    found: list[tuple[str, Stored]] = []
    for name in sorted(each for each in names if each >= first):
        # One more than was asked for shows whether there is another page.
        read = partial(schedules.page, backend.keys(name), after if name == first else "", limit + 1 - len(found))
        listed = yield from (backend.declaring(name, read) if profile else one_of_many(name, read(), unreadable))
        found += [(name, each) for each in listed or ()]
        if len(found) > limit:
            return Page(found[:limit], f"{found[limit - 1][0]}:{found[limit - 1][1].id}")
    return Page(found, None)


def describe(backend: Backend, profile: str, stored: Stored) -> ScheduleInfo:
    """It decodes the arguments, which can run users' code, so it is no part of a plan."""
    schedule, options = stored.schedule, dict(stored.options)
    options |= {name: read_label(options[name]) for name in ("key", "unique") if name in options}
    if "domain" in options:
        options["domain"] = [each or None for each in options["domain"]]
    if headers := envelope.read_headers(stored.envelope):
        options["headers"] = headers
    args, kwargs = _read_call(backend, profile, stored)
    return ScheduleInfo(
        name=stored.name,
        profile=profile,
        task=stored.task,
        declared=schedules.declared_task(stored.id) is not None,
        cron=schedule.cron,
        every=schedule.every_ms and schedule.every_ms / 1000,
        timezone=schedule.cron and schedule.timezone,
        next_tick=_time(stored.tick),
        last_tick=_time(stored.last_tick) if stored.last_tick else None,
        last_job=stored.last_job and formats.job_id(profile, stored.last_job),
        last_success=_time(stored.last_success) if stored.last_success else None,
        args=args,
        kwargs=kwargs,
        options=options,
    )


def _read_call(backend: Backend, profile: str, stored: Stored) -> tuple[Sequence[Any] | None, dict[str, Any] | None]:
    """Without the task's code, an instance comes as its fields."""
    if not stored.envelope:
        return (), {}
    declared = backend.registry.find_profile(profile)
    task = declared.tasks_and_aliases.get(stored.task) if declared else None
    try:
        args, kwargs = envelope.read_call(stored.envelope, task.codec if task else Codec(Unknown(), MAX_BYTES))
    except DecodeError:
        return None, None
    return tuple(args), kwargs


def _time(ms: int) -> datetime:
    return datetime.fromtimestamp(ms / 1000, UTC)

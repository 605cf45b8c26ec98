"""Turns the ticks that are due into jobs, a batch at a time, for workers and the test kit alike.

It also finishes moving schedules between profiles, which a worker does if the caller of `put` has not.
"""

import contextlib
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from itertools import takewhile
from typing import Any

from fleet.client.backend import Backend
from fleet.client.submitter import Submitter
from fleet.errors import DecodeError, QueueFull, SubmitError, UnknownProfile
from fleet.executor.callbacks import call_safely
from fleet.model import envelope
from fleet.model.definitions import ProfileDef, TaskDef
from fleet.model.records import ErrorInfo, NewJob
from fleet.model.schedule import Schedule
from fleet.model.submissions import NO_HOOKS, Submission, SubmitHooks
from fleet.store import formats, schedules
from fleet.store.calls import Sender
from fleet.store.schedules import Move, Stored, Taken, Tick
from fleet.transport.plans import Plan
from fleet.util.ids import new_ids
from fleet.util.log_events import event

_REMINDER_SECONDS = 60.0
_NAMES_SHOWN = 3


class Batch:
    """The jobs that were made for some ticks, with the on_submit hooks that wait to hear what became of each."""

    def __init__(self, now_ms: int) -> None:
        self.now_ms = now_ms
        self.ticks: list[Tick] = []
        self.hooks: list[SubmitHooks] = []


class Ticker:
    """Fires one profile's schedules. Call `take`, `prepare`, `fire` and `finish` in turn, until nothing is taken.

    `prepare` and `finish` run users' code. The others are plans, and may be started again after a failure.
    """

    def __init__(self, backend: Backend, profile: ProfileDef) -> None:
        self._backend = backend
        self._profile = profile
        self._keys = backend.keys(profile.name)
        self._sender = Sender()
        self._remind_at: dict[str, float] = {}
        # What the last `take` found: declared schedules that are due and that this code lacks, and the seconds until
        # the next schedule is due.
        self._left: list[str] = []
        self.next_in = 0.0
        # The schedules that it has taken and that cannot fire, as the put that was moving them here has failed.
        self.unfinished_moves: list[Stored] = []

    def _may_fire(self, schedule_id: str) -> bool:
        """Any worker fires a schedule that was put. A declared one must stop once no worker's code declares it."""
        if (name := schedules.declared_task(schedule_id)) is None:
            return True
        return name in self._profile.tasks and self._profile.tasks[name].settings.schedule is not None

    def take(self) -> Plan[Taken | None]:
        """Returns None if nothing is due. Another worker may have been quicker, and then it has no schedules."""
        ids, self.next_in = yield from schedules.due(self._keys)
        self._left = [each for each in ids if not self._may_fire(each)]
        # Those that are left to other workers must not keep the ones behind them out of the batch.
        while len(ids) == schedules.BATCH and (left := list(takewhile(lambda each: not self._may_fire(each), ids))):
            ids, self.next_in = yield from schedules.due(self._keys, after=left[-1])
        if not (ids := list(filter(self._may_fire, ids))):
            return None
        taken = yield from schedules.take(self._keys, self._sender.next(), ids)
        if taken.is_full:
            self._remind("ticks_waiting", "its schedules wait for room, as its queue or Redis's memory is full")
        self.unfinished_moves += [each for each in taken.schedules if each.move]
        return taken

    def finish_move(self) -> Plan[None]:
        """For one of `unfinished_moves`. If it fails, a worker takes that schedule again after a few seconds."""
        each = self.unfinished_moves.pop()
        assert each.move
        return finish_move(
            self._backend, self._profile.name, each.id, each.move, each.task, each.options, each.envelope
        )

    def prepare(self, taken: Taken) -> Batch:
        """A tick whose job cannot be made here stays due, and is taken again after a few seconds."""
        batch, task_named = Batch(taken.now_ms), cache(partial(self._backend.registry.task, self._profile.name))
        for stored, short_id in zip(taken.schedules, new_ids(len(taken.schedules)), strict=True):
            if stored.move:
                continue
            submitter = Submitter(self._backend, task_named(stored.task), stored.options)
            hooks = submitter.hooks("schedule")
            try:
                following = stored.schedule.after(taken.now_ms)
                job = self._new_job(stored, submitter, hooks, short_id)
            except BaseException as error:
                _resume(hooks, error)
                if isinstance(error, KeyboardInterrupt):
                    raise
                info = ErrorInfo.of(error)
                message = (
                    f"schedule {stored.name!r} waits, as its job cannot be made: {info.type}: {info.message[:500]}"
                )
                self._remind("tick_failed", message, logging.ERROR, traceback=info.traceback)
            else:
                aliases = submitter.task.settings.aliases if schedules.declared_task(stored.id) else ()
                batch.ticks.append(Tick(stored, following, job, submitter.script_options(), aliases))
                batch.hooks.append(hooks)
        return batch

    def _new_job(self, stored: Stored, submitter: Submitter, hooks: SubmitHooks, short_id: str) -> NewJob:
        if not stored.envelope:
            return submitter.new_job((), {}, hooks, short_id)
        task = submitter.task
        job = NewJob(short_id, stored.envelope, stored.options.get("key", ""), submitter.estimator.fixed)
        if hooks is NO_HOOKS:
            return job
        fields, arguments = envelope.split(stored.envelope)
        job_id, (args, kwargs) = formats.job_id(task.profile, short_id), _call_for_hooks(task, arguments)
        submission = Submission(
            task.profile, task.name, job_id, args, kwargs, "schedule", fields.get("headers", {}), hooks.shared
        )
        return job._replace(payload=hooks.run(submission, arguments))

    def fire(self, batch: Batch) -> Callable[[], Plan[str]]:
        """Makes plans that all send the same request. Their result is for `finish`."""
        return partial(schedules.fire, self._keys, self._sender.next(), batch.ticks)

    def finish(self, batch: Batch, letters: str) -> None:
        """Tells the hooks and the log what became of each tick."""
        for hooks, letter in zip(batch.hooks, letters, strict=True):
            _resume(hooks, self._refusal(letter))

        def having(letter: str) -> list[Stored]:
            return [tick.of for tick, its in zip(batch.ticks, letters, strict=True) if its == letter]

        if late := [each for each in having(schedules.QUEUED) if each.schedule.after(each.tick) <= batch.now_ms]:
            message = f"{_listed(late)} missed some ticks; one job for each schedule makes up for them"
            self._log(logging.INFO, "ticks_missed", message, schedules=[each.name for each in late])
        if skipped := having(schedules.SKIPPED):
            message = f"skipped a tick of {_listed(skipped)}, as a job with the same unique value has not ended"
            self._log(logging.INFO, "ticks_skipped", message, schedules=[each.name for each in skipped])
        if waiting := having(schedules.KEY_FULL):
            self._remind("ticks_waiting_for_key", f"a key's full queue holds up {_listed(waiting)}")

    def _refusal(self, letter: str) -> SubmitError | None:
        if letter == schedules.STALE:
            return SubmitError("the schedule has changed, or another worker has fired this tick")
        if letter not in (schedules.QUEUE_FULL, schedules.KEY_FULL):
            return None
        error = QueueFull(f"profile {self._profile.name!r} has no room for the job, so its tick waits")
        error.shed_items = [0]
        return error

    def review(self) -> Plan[None]:
        """Stores the declared schedules that Redis has lost, and forgets those whose code is gone. For workers only."""
        declared = [task.schedule_name for task in self._profile.scheduled_tasks]
        yield from schedules.declare_schedules(self._keys, declared, only_missing=True)
        for schedule_id in (yield from schedules.forget_abandoned(self._keys, self._left)) if self._left else ():
            task = schedules.declared_task(schedule_id)
            message = f"forgot the schedule of task {task}, since for a day no worker's code has declared it"
            self._log(logging.WARNING, "schedule_forgotten", message, task=task)

    def _log(self, level: int, name: str, message: str, **fields: object) -> None:
        event(level, name, f"profile {self._profile.name}: {message}", profile=self._profile.name, **fields)

    def _remind(self, name: str, message: str, level: int = logging.WARNING, **fields: object) -> None:
        """For a state that lasts, and is found again at every try."""
        if time.monotonic() >= self._remind_at.get(name, 0):
            self._remind_at[name] = time.monotonic() + _REMINDER_SECONDS
            self._log(level, name, message, **fields)


def _resume(hooks: SubmitHooks, error: BaseException | None) -> None:
    """Not even a hook that calls sys.exit() may end the worker."""
    if hooks is not NO_HOOKS:
        call_safely("an on_submit hook", hooks.__exit__, None, error, None)


def _call_for_hooks(task: TaskDef, arguments: bytes) -> tuple[Sequence[Any], dict[str, Any]]:
    """The arguments may name a class that only a newer worker has. The job is for that worker, so it is still made."""
    try:
        return task.codec.decode_call(arguments)
    except DecodeError:
        return (), {}


def _listed(about: Sequence[Stored]) -> str:
    names, more = ", ".join(repr(each.name) for each in about[:_NAMES_SHOWN]), len(about) - _NAMES_SHOWN
    return f"schedule{'s' if len(about) > 1 else ''} {names}" + (f" and {more} more" if more > 0 else "")


def delete_from(backend: Backend, holders: Sequence[str], name: str, version: str) -> Plan[bool]:
    """Returns whether any of these profiles had the schedule."""
    existed = False
    for profile in holders:
        with backend.sender() as sender, contextlib.suppress(UnknownProfile):
            existed |= yield from schedules.delete(backend.keys(profile), sender.next(), name, version)
    return existed


def finish_move(
    backend: Backend, profile: str, name: str, move: Move, task: str, options: Mapping[str, object], whole: bytes
) -> Plan[None]:
    """Follows `schedules.begin_move`. Several processes may do it at once."""
    yield from delete_from(backend, move.profiles, name, move.version)
    yield from schedules.put(backend.keys(profile), name, move.version, Schedule.parse(move.when), task, options, whole)
    yield from schedules.settle_name(backend.namespace, name, profile, move.version)


def fire_all_due(backend: Backend) -> Plan[None]:
    """Does for each of the app's profiles what its workers would."""
    for profile in list(backend.registry.profiles.values()):
        if profile.scheduled_tasks:
            yield from backend.declare(profile, "worker")
        ticker = Ticker(backend, profile)
        with contextlib.suppress(UnknownProfile):
            while (taken := (yield from ticker.take())) and taken.schedules:
                if (batch := ticker.prepare(taken)).ticks:
                    ticker.finish(batch, (yield from ticker.fire(batch)()))
                while ticker.unfinished_moves:
                    yield from ticker.finish_move()

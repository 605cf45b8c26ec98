"""The ways to have a task run: submit, call and dispatch, blocking or awaited."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, ParamSpec, TypeVar, Unpack

from fleet.client import fallbacks, submission
from fleet.client.job import Job
from fleet.client.submission import SubmitResult
from fleet.client.task_def import NewJob, TaskDef
from fleet.client.wait_modes import AWAITING, BLOCKING, WaitMode, now, plan_within
from fleet.errors import ConfigError, LeaseLost, QueueFull, SubmitError
from fleet.model.current import current_job
from fleet.model.job_options import JobOptions, job_options
from fleet.model.records import State

P = ParamSpec("P")
R = TypeVar("R")


@dataclass(frozen=True)
class Admission(Generic[R]):
    """What became of a dispatch. At most one flag is set; none, if a fallback stood in for Redis or a breaker."""

    admitted: bool = False
    queued: bool = False
    shed: bool = False
    result: R | None = None
    job: Job[R] | None = None


class Submitter:
    """The logic of each call, for either way to wait."""

    def __init__(self, target: TaskDef, options: dict[str, Any]) -> None:
        self.target = target
        self.options = options

    async def submit(self, waits: WaitMode, args: Sequence[object], kwargs: Mapping[str, object]) -> Job[Any]:
        target, settings = self.target, self.target.settings
        new_job = target.pack(args, kwargs, self.options)
        if self.options or new_job.key or settings.deadline or settings.fallback or settings.on_error:
            return (await self._offer(waits, [new_job])).jobs[0]
        return await waits.plan(target.backend, submission.offer_plain(target, new_job.payload))

    async def submit_many(self, waits: WaitMode, calls: Iterable[tuple[Any, ...]]) -> list[Job[Any]]:
        return (await self._offer(waits, self.target.pack_many(calls, self.options))).jobs

    async def call(self, waits: WaitMode, args: Sequence[object], kwargs: Mapping[str, object]) -> Any:
        new_job = self.target.pack(args, kwargs, self.options)
        try:
            [job] = (await self._offer(waits, [new_job], call=True)).jobs
        except SubmitError as error:
            return await fallbacks.fall_back(waits, self.target, error, new_job.payload)
        return await job._result(waits, None)

    async def dispatch(self, waits: WaitMode, args: Sequence[object], kwargs: Mapping[str, object]) -> Admission[Any]:
        from fleet.inline import running

        target = self.target
        if "delay" in self.options or "at" in self.options:
            raise ConfigError("dispatch runs a job now if it can, so it does not go with delay or at")
        new_job, profile = target.pack(args, kwargs, self.options), target.app.profiles[target.profile]
        runs_here = not profile.tasks[target.task].missing_tool
        if runs_here and running.needs_child(
            profile, profile.tasks[target.task], deadline := target.deadline(self.options)
        ):
            from fleet.inline.child_waiter import ChildReservation

            with ChildReservation(profile) as reservation:
                left = await reservation.wait(waits, deadline)
                submitter = self if left == deadline else Submitter(target, self.options | {"deadline": left})
                return await submitter._dispatch(waits, new_job, runs_here=True)
        if runs_here:
            await running.start_up(waits, profile)
        return await self._dispatch(waits, new_job, runs_here=runs_here)

    async def _dispatch(self, waits: WaitMode, new_job: NewJob, *, runs_here: bool) -> Admission[Any]:
        from fleet.inline import running

        target = self.target
        profile = target.app.profiles[target.profile]
        try:
            offered = await self._offer(waits, [new_job], call=True, dispatch=runs_here)
        except SubmitError as error:
            shed = isinstance(error, QueueFull)
            if shed and not target.settings.fallback:
                return Admission(shed=True)
            return Admission(shed=shed, result=await fallbacks.fall_back(waits, target, error, new_job.payload))
        [job], claim_reply = offered.jobs, offered.answer.claim_reply
        if not claim_reply or not claim_reply.claims:
            return Admission(queued=True, job=job)
        ticket = running.Ticket(claim_reply, offered.sent, offered.answer.lease)
        info, value, counted, _ = await running.run(waits, profile, ticket)
        if info is None or not counted:
            stands = await waits.plan(target.backend, job._info())
            if stands.state in (State.CANCELLED, State.EXPIRED):
                info = stands
            elif not counted:
                raise LeaseLost(f"job {job.id} lost its lease while it ran here, and was given to another")
        if info is None or not info.state.ended:
            return Admission(queued=True, job=job)
        if info.error is None and ticket.inline:
            job.note_read(value)
            return Admission(admitted=True, result=ticket.value, job=job)
        return Admission(admitted=True, result=await job.conclude(waits, info, value, ticket.error), job=job)

    async def _offer(
        self, waits: WaitMode, new_jobs: list[NewJob], *, call: bool = False, dispatch: bool = False
    ) -> SubmitResult:
        target, backend = self.target, self.target.backend
        terms = target.terms(self.options)
        deadline = target.deadline(self.options) if call else None
        # Only a breaker or a deadline makes a call differ from a submit, and plain jobs are cheaper.
        if call and (deadline or target.app.profiles[target.profile].settings.breaker):
            terms["call"] = True
        if "unique" in terms and (running := current_job()) and running.id.startswith(f"{target.profile}:"):
            terms["submitted_by"] = running.id.partition(":")[2]
        if dispatch:
            terms["dispatch"] = backend.connections.name
        plan = submission.offer(target, new_jobs, terms, time.monotonic())
        try:
            if deadline or (dispatch and not waits.blocking):
                return await plan_within(waits, backend, plan, deadline, self._left)
            return await waits.plan(backend, plan)
        except SubmitError as error:
            await fallbacks.tell_on_error(waits, target, error)
            raise

    def _left(self, offered: SubmitResult) -> None:
        from fleet.inline import running

        if (claim_reply := offered.answer.claim_reply) and claim_reply.claims:
            profile = self.target.app.profiles[self.target.profile]
            running.hand_back(profile, running.Ticket(claim_reply, offered.sent, offered.answer.lease))


class Calls(Generic[P, R]):
    def __init__(self, submitter: Submitter) -> None:
        self._submitter = submitter

    @property
    def aio(self) -> "AsyncCalls[P, R]":
        return AsyncCalls(self._submitter)

    def options(self, **options: Unpack[JobOptions]) -> "Calls[P, R]":
        """The same calls, with a key, priority, delay, at, unique value, domain or deadline."""
        return Calls(Submitter(self._submitter.target, job_options(options, self._submitter.options)))

    def submit(self, /, *args: P.args, **kwargs: P.kwargs) -> Job[R]:
        """Queues one job, or raises QueueFull."""
        return now(self._submitter.submit(BLOCKING, args, kwargs))

    def submit_many(self, calls: Iterable[tuple[Any, ...]]) -> list[Job[R]]:
        """Queues a job for each tuple of arguments, in order.

        If the queue fills up, QueueFull has the jobs that got in as `accepted`.
        """
        return now(self._submitter.submit_many(BLOCKING, calls))

    def call(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Queues one job and waits for its value."""
        return now(self._submitter.call(BLOCKING, args, kwargs))  # type: ignore[no-any-return]

    def dispatch(self, /, *args: P.args, **kwargs: P.kwargs) -> Admission[R]:
        """Runs the task here and now if a slot is free and nothing waits ahead; else queues or sheds it."""
        return now(self._submitter.dispatch(BLOCKING, args, kwargs))


class AsyncCalls(Generic[P, R]):
    """`task.aio`: the same calls, to await."""

    def __init__(self, submitter: Submitter) -> None:
        self._submitter = submitter

    def options(self, **options: Unpack[JobOptions]) -> "AsyncCalls[P, R]":
        return AsyncCalls(Submitter(self._submitter.target, job_options(options, self._submitter.options)))

    async def submit(self, /, *args: P.args, **kwargs: P.kwargs) -> Job[R]:
        return await self._submitter.submit(AWAITING, args, kwargs)

    async def submit_many(self, calls: Iterable[tuple[Any, ...]]) -> list[Job[R]]:
        return await self._submitter.submit_many(AWAITING, calls)

    async def call(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return await self._submitter.call(AWAITING, args, kwargs)  # type: ignore[no-any-return]

    async def dispatch(self, /, *args: P.args, **kwargs: P.kwargs) -> Admission[R]:
        return await self._submitter.dispatch(AWAITING, args, kwargs)

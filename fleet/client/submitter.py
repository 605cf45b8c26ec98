"""Turns calls into jobs and sends them to Redis, for every way to submit."""

import hashlib
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, repeat
from typing import Any, Generic, NamedTuple, TypeVar

from fleet.client import chosen_ids, shared_submits
from fleet.client.backend import Backend
from fleet.client.fallbacks import call_on_error, fall_back
from fleet.client.job import Job, Safeguards
from fleet.client.read_ahead import SubmitOrder
from fleet.client.wait_modes import WaitMode
from fleet.errors import BadArguments, CircuitOpen, ConfigError, EncodeError, QueueFull, SubmitError
from fleet.model import envelope, job_options
from fleet.model.current import current_job
from fleet.model.definitions import TaskDef
from fleet.model.records import NewJob
from fleet.model.resources import Estimator
from fleet.model.submissions import NO_HOOKS, Submission, SubmitHooks, Via, submit_hooks
from fleet.store import blobs, formats, jobs
from fleet.store.calls import Request
from fleet.transport.plans import Plan
from fleet.util.ids import new_ids

R = TypeVar("R")

# If the submit of a call took longer than this, the caller's deadline still counts from its start.
_ROUND_TRIP_SECONDS = 0.02
_IDS_AT_ONCE = 100
# A job that has no other options than these is plain.
_STILL_PLAIN = ("headers", "weight", "cost")


@dataclass(frozen=True)
class Admission(Generic[R]):
    """What became of a dispatch.

    At most one flag is set. None is if the fallback gave the result because Redis was away or the breaker was open.
    """

    admitted: bool = False
    queued: bool = False
    shed: bool = False
    result: R | None = None
    job: Job[R] | None = None


class SubmitResult(NamedTuple):
    jobs: list[Job[Any]]
    reply: jobs.Submitted


class Submitter:
    """Submits jobs of one task, with one set of checked job options."""

    def __init__(
        self, backend: Backend, task: TaskDef, options: dict[str, Any], order: SubmitOrder | None = None
    ) -> None:
        self.backend = backend
        self.task = task
        self.options = options
        self._order = order or SubmitOrder()
        self._chosen_id: str | None = options.get("id")
        self._placing = {name: value for name, value in options.items() if name not in _STILL_PLAIN}
        own, settings = task.registry.find_profile(task.profile), task.settings
        weight, cost = options.get("weight", settings.weight), options.get("cost", settings.cost)
        self.estimator = Estimator(task.name, task.signatures, weight, cost, own.settings.quotas if own else None)
        self.deadline: float | None = options.get("deadline", task.settings.deadline)

    def with_options(self, options: job_options.JobOptions) -> "Submitter":
        return Submitter(self.backend, self.task, job_options.job_options(options, self.options), self._order)

    # From a call to a job

    def hooks(self, via: Via) -> SubmitHooks:
        return submit_hooks(self.task.registry.submit_hooks, via)

    def key_of(self, args: Sequence[object], kwargs: Mapping[str, object]) -> str:
        key: str = self.options.get("key", "")
        if key or not (function := self.task.settings.key):
            return key
        try:
            found = function(*args, **kwargs)
        except TypeError:
            # Only such a call pays for finding the task's defaults.
            if not (completed := self.task.signatures.with_defaults(function, args, kwargs)):
                raise
        else:
            return "" if found is None else job_options.label(f"the key of task {self.task.name!r}", found)
        return self.key_of(*completed)

    def new_job(
        self, args: Sequence[object], kwargs: Mapping[str, object], hooks: SubmitHooks, short_id: str = ""
    ) -> NewJob:
        """Checks and encodes one call. Every job that has arguments is made here, whatever submits it."""
        task = self.task
        task.check_signature(args, kwargs)
        if task.check_values:
            task.check_values(*args, **kwargs)
        key = self.key_of(args, kwargs) if task.settings.key or self._placing else ""
        arguments = task.codec.encode_call(args, kwargs, task.describe_argument)
        short_id, headers = short_id or self._chosen_id or new_ids(1)[0], self.options.get("headers")
        resources = self.estimator.estimate(args, kwargs) if self.estimator.needs_arguments else self.estimator.fixed
        if hooks is NO_HOOKS:
            return NewJob(short_id, envelope.pack(arguments, headers), key, resources)
        job_id = formats.job_id(task.profile, short_id)
        submission = Submission(
            task.profile, task.name, job_id, args, kwargs, hooks.via, dict(headers or ()), hooks.shared
        )
        return NewJob(short_id, hooks.run(submission, arguments), key, resources)

    def check_many(self, what: str) -> None:
        """For a call that makes many jobs with these options."""
        for option in ("id", "unique"):
            if option in self.options:
                raise ConfigError(f"{option}= names one job, so it does not go with {what}")

    def _new_jobs(self, calls: Iterable[tuple[object, ...]], hooks: SubmitHooks) -> list[NewJob]:
        self.check_many("submit_many")
        new_jobs: list[NewJob] = []
        ids = chain.from_iterable(map(new_ids, repeat(_IDS_AT_ONCE)))
        try:
            for args, short_id in zip(calls, ids, strict=False):
                if not isinstance(args, tuple):
                    raise BadArguments(f"give a tuple of arguments, such as (x,), not {type(args).__name__}")
                new_jobs.append(self.new_job(args, {}, hooks, short_id))
        except (BadArguments, EncodeError, ConfigError) as error:
            raise type(error)(f"item {len(new_jobs)}: {error}. Nothing was submitted.") from None
        return new_jobs

    def script_options(self) -> dict[str, object]:
        """The job options in the form that the submit script takes. Most jobs have none."""
        options, task = self._placing, self.task
        written: dict[str, object] = {}
        if deadline := self.deadline:
            written["deadline"] = round(deadline * 1000)
        if not options and not written:
            return written
        if task.settings.keep_result > jobs.DEFAULT_KEEP_SECONDS:
            written["keep"] = str(round(task.settings.keep_result * 1000))
        if "id" in options:
            written["chosen_ids"] = True
        if "delay" in options:
            written["delay"] = round(max(0, options["delay"]) * 1000)
        if "domain" in options:
            written["domains"] = options["domain"]
        if "unique" in options:
            values = (f"{name} {options['unique']}".encode() for name in (task.name, *task.settings.aliases))
            written["unique"] = ",".join(hashlib.blake2b(each, digest_size=16).hexdigest() for each in values)
        if options.get("unique_until") == "start":
            written["until_start"] = True
        return written | {name: options[name] for name in ("priority", "at") if name in options}

    # The ways to submit. Dispatch also runs the job, so it is in fleet/inline.

    async def submit(self, waits: WaitMode, args: Sequence[object], kwargs: Mapping[str, object]) -> Job[Any]:
        with self.hooks("submit") as hooks:
            job = await self._send_one(waits, self.new_job(args, kwargs, hooks))
        # A unique job was linked as it was accepted. If it was not accepted, its twin may have a chosen id.
        if not (self._chosen_id or "unique" in self._placing):
            self._order.add((job,))
        return job

    async def submit_many(self, waits: WaitMode, calls: Iterable[tuple[Any, ...]]) -> list[Job[Any]]:
        with self.hooks("submit_many") as hooks:
            return (await self.send(waits, self._new_jobs(calls, hooks))).jobs

    async def call(self, waits: WaitMode, args: Sequence[object], kwargs: Mapping[str, object]) -> Any:
        payload = None
        try:
            with self.hooks("call") as hooks:
                new_job = self.new_job(args, kwargs, hooks)
                payload = new_job.payload
                job = await self._send_one(waits, new_job, call=True)
        except SubmitError as error:
            return await fall_back(waits, self.task, error, payload)
        return await job._result(waits, None)

    # From jobs to Redis

    async def send(
        self,
        waits: WaitMode,
        new_jobs: list[NewJob],
        *,
        call: bool = False,
        lease_request: Request | None = None,
    ) -> SubmitResult:
        """With `call`, the caller is going to wait for the outcome.

        With `lease_request`, which numbers the request, Redis leases the job to this process if it may start at once.
        A caller that gets no answer must withdraw that request.
        """
        backend, task, options = self.backend, self.task, self._request_options(call=call)
        deadline = self.deadline if call else None
        if lease_request:
            options["dispatch"] = backend.connections.name
        plan = self._enqueue(new_jobs, options, time.monotonic(), lease_request)
        try:
            if deadline:
                return await backend.run_within(waits, plan, deadline)
            return await waits.plan(backend, plan)
        except SubmitError as error:
            await call_on_error(waits, backend, task, error)
            raise

    async def _send_one(self, waits: WaitMode, new_job: NewJob, *, call: bool = False) -> Job[Any]:
        """The commonest case of `send`. It costs less, and on an event loop it shares requests with other callers."""
        backend, task = self.backend, self.task
        keys = backend.keys(task.profile)
        if not self._chosen_id:
            backend.connections.results.note_submit(keys, new_job.id)
        if "unique" in self._placing or (call and self.deadline):
            return (await self.send(waits, [new_job], call=call)).jobs[0]
        options = self._request_options(call=call) if call or self._placing or self.deadline else {}
        try:
            if waits.blocking:
                reply = backend.run(self.offer(options, (new_job,)))
            elif "call" in options or len(new_job.payload) > blobs.MAX_INLINE:
                # A breaker judges one call at a time, and a large job would hold up those behind it.
                reply = await backend.run_awaited(self.offer(options, (new_job,)))
            else:
                most = jobs.most_at_once((new_job,), options)
                kind = task.profile, task.name, most, repr(options) if options else ""
                reply = await shared_submits.submit(backend, kind, most, partial(self.offer, options), new_job)
            if reply.letters == jobs.TAKEN:
                reply = await waits.plan(backend, self._find_holder(options, new_job))
                if reply.letters == jobs.TAKEN:
                    return Job(backend, keys, new_job.id)
            if reply.letters != jobs.ACCEPTED:
                self._check_breaker(reply)
                raise self._queue_full([0], 1, of_key=bool(reply.letters))
        except SubmitError as error:
            error.accepted = []
            await call_on_error(waits, backend, task, error)
            raise
        guarded = "deadline" in options or task.settings.fallback
        safeguards = self._safeguards(new_job, options, 0) if guarded else None
        return Job(backend, keys, new_job.id, safeguards)

    def _request_options(self, *, call: bool) -> dict[str, object]:
        task, options = self.task, self.script_options()
        # Only a breaker or a deadline makes a call differ from a submit, and a job with no options is cheaper.
        if call and (self.deadline or ((own := task.registry.find_profile(task.profile)) and own.settings.breaker)):
            options["call"] = True
        if "unique" in options and (running := current_job()) and running.id.startswith(f"{task.profile}:"):
            options["submitted_by"] = running.id.partition(":")[2]
        return options

    def offer(
        self,
        options: Mapping[str, Any],
        batch: Sequence[NewJob],
        behind: int | None = 0,
        request: Request | None = None,
    ) -> Plan[jobs.Submitted]:
        """One request. `behind` is as for `jobs.submit`."""
        backend, task = self.backend, self.task
        with backend.sender() as sender:
            keys, request = backend.keys(task.profile), request or sender.next()
            plan = partial(jobs.submit, keys, request, task.name, batch, options, behind)
            return (yield from backend.declaring(task.profile, plan))

    def _find_holder(self, options: Mapping[str, Any], new_job: NewJob) -> Plan[jobs.Submitted]:
        # Only the request that a dispatch has numbered may lease its job.
        queuing, task = {name: value for name, value in options.items() if name != "dispatch"}, self.task
        keys, names = self.backend.keys(task.profile), (task.name, *task.settings.aliases)
        return chosen_ids.find_holder(self.backend, keys, new_job.id, names, partial(self.offer, queuing, (new_job,)))

    def _check_breaker(self, reply: jobs.Submitted) -> None:
        if reply.breaker_open:
            raise CircuitOpen(f"the circuit breaker of profile {self.task.profile!r} is open")

    def _enqueue(
        self, new_jobs: Sequence[NewJob], options: Mapping[str, Any], started: float, request: Request | None
    ) -> Plan[SubmitResult]:
        backend, task = self.backend, self.task
        accepted: list[Job[Any]] = []
        shed: list[int] = []
        reply, keys, done = jobs.Submitted(), backend.keys(task.profile), 0
        most = jobs.most_at_once(new_jobs, options)
        guarded = "deadline" in options or task.settings.fallback
        try:
            if len(jobs.next_batch(new_jobs, 0, most)) < len(new_jobs) and new_jobs[0].resources:
                needs = {(job.resources, job.key) for job in new_jobs}
                yield from backend.declaring(task.profile, partial(jobs.check_resources, keys, needs))
            while done < len(new_jobs):
                batch = jobs.next_batch(new_jobs, done, most)
                reply = yield from self.offer(options, batch, len(new_jobs) - done - len(batch), request)
                if reply.letters == jobs.TAKEN:
                    reply = yield from self._find_holder(options, batch[0])
                if reply.twin or reply.letters == jobs.TAKEN:
                    return SubmitResult([Job(backend, keys, reply.twin or batch[0].id)], reply)
                self._check_breaker(reply)
                for index, letter in enumerate(reply.letters):
                    if letter == jobs.ACCEPTED:
                        safeguards = self._safeguards(batch[index], options, started) if guarded else None
                        accepted.append(Job(backend, keys, batch[index].id, safeguards))
                    else:
                        shed.append(done + index)
                if len(reply.letters) < len(batch):
                    raise self._queue_full([*shed, *range(done + len(reply.letters), len(new_jobs))], len(new_jobs))
                done += len(batch)
            if shed:
                raise self._queue_full(shed, len(new_jobs), of_key=True)
        except SubmitError as error:
            error.accepted = accepted
            raise
        finally:
            if not self._chosen_id:
                self._order.add(accepted)
        return SubmitResult(accepted, reply)

    def _safeguards(self, new_job: NewJob, options: Mapping[str, Any], started: float) -> Safeguards:
        payload = new_job.payload if self.task.settings.fallback else None
        if "deadline" not in options:
            return Safeguards(self.task, payload, None)
        # Redis counts the deadline from when it took the job. By this slightly later count, it agrees that time is up.
        began = time.monotonic() + 0.002
        if "call" in options:
            began = min(began, started + _ROUND_TRIP_SECONDS)
        return Safeguards(self.task, payload, began + options["deadline"] / 1000)

    def _queue_full(self, shed: list[int], offered: int, *, of_key: bool = False) -> QueueFull:
        what = "the job was shed" if offered == 1 else f"{len(shed):,} of {offered:,} jobs were shed"
        hint = "" if offered == 1 else "; task.map() waits for room instead"
        error = QueueFull(
            f"the queue of {'a key in ' if of_key else ''}profile {self.task.profile!r} is full, so {what}{hint}"
        )
        error.shed, error.shed_items = len(shed), shed
        return error

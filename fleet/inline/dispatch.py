"""Submits a job and, if it may start at once, runs it in the caller."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from fleet.client.fallbacks import fall_back
from fleet.client.submitter import Admission, Submitter
from fleet.client.wait_modes import WaitMode
from fleet.errors import ConfigError, QueueFull, SubmitError
from fleet.inline.drain import relay
from fleet.inline.lease_request import LeaseRequest
from fleet.inline.preparation import ChildReservation, run_start_hooks
from fleet.model.definitions import ProfileDef
from fleet.model.records import NewJob, State
from fleet.model.submissions import SubmitHooks
from fleet.store import jobs


async def dispatch(
    waits: WaitMode, submitter: Submitter, args: Sequence[object], kwargs: Mapping[str, object]
) -> Admission[Any]:
    if "delay" in submitter.options or "at" in submitter.options:
        raise ConfigError("dispatch runs a job now if it can, so it does not go with delay or at")
    with submitter.hooks("dispatch") as hooks:
        return await _prepare_and_submit(waits, submitter, submitter.new_job(args, kwargs, hooks), hooks)


async def _prepare_and_submit(
    waits: WaitMode, submitter: Submitter, new_job: NewJob, hooks: SubmitHooks
) -> Admission[Any]:
    backend, task, options = submitter.backend, submitter.task, submitter.options
    profile = backend.registry.profiles[task.profile]
    runs_here = not (task.missing_tool or backend.environment.needs_worker(profile))
    if runs_here and backend.environment.needs_child(task, deadline := submitter.deadline):
        with ChildReservation(backend, profile) as reservation:
            if (left := await reservation.wait(waits, deadline)) != deadline:
                submitter = Submitter(backend, task, options | {"deadline": left})
            return await _submit_and_run(waits, submitter, profile, new_job, hooks, runs_here=True)
    if runs_here:
        await run_start_hooks(waits, backend, profile)
    return await _submit_and_run(waits, submitter, profile, new_job, hooks, runs_here=runs_here)


async def _submit_and_run(
    waits: WaitMode, submitter: Submitter, profile: ProfileDef, new_job: NewJob, hooks: SubmitHooks, *, runs_here: bool
) -> Admission[Any]:
    backend, task = submitter.backend, submitter.task
    withdrawal = partial(jobs.withdraw, backend.keys(profile.name), task.name, new_job.id)
    asking = LeaseRequest(backend, profile, withdrawal, callers_own=True)
    try:
        # The hooks end here, so that they cover the submit and not the run.
        with hooks:
            request = asking.request if runs_here else None
            submitted = await submitter.send(waits, [new_job], call=True, lease_request=request)
        [job] = submitted.jobs
        if not (caller_job := asking.answered(submitted.reply)):
            return Admission(queued=True, job=job)
    except SubmitError as error:
        asking.failed(error)
        shed = isinstance(error, QueueFull)
        if shed and not task.settings.fallback:
            return Admission(shed=True)
        return Admission(shed=shed, result=await fall_back(waits, task, error, new_job.payload))
    except BaseException as error:
        asking.failed(error)
        raise
    try:
        info, value, accepted, _, settled_directly = await caller_job.run(waits)
    except BaseException:
        # An interrupt may land as `run` is called.
        caller_job.put_back_unless_begun()
        raise
    if accepted and caller_job.call and (settled_directly or (info and info.state is State.SUCCEEDED)):
        job.note_read(value)
        return Admission(admitted=True, result=caller_job.call.value, job=job)
    if info is None or not accepted:
        # The task may have returned a flow, and its profile may have no worker.
        await relay(waits, backend, profile.name, [profile.name])
        stored = await waits.plan(backend, jobs.inspect(backend.keys(profile.name), job.id.partition(":")[2]))
        # A job that has lost its lease goes on with the workers, who may even have finished it by now.
        info = stored if stored and stored.state in (State.CANCELLED, State.EXPIRED) else None
    if info is None or not info.state.ended:
        return Admission(queued=True, job=job)
    return Admission(admitted=True, result=await job.conclude(waits, info, value, caller_job.raised), job=job)

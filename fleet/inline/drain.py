"""Claims queued jobs for a caller that stands in for a worker, in run_one and drain."""

from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

from fleet.client.backend import Backend
from fleet.client.fallbacks import wait_for_hook
from fleet.client.job import Job
from fleet.client.wait_modes import WaitMode, start_in_background
from fleet.engine import events
from fleet.errors import FleetError
from fleet.executor.batch_calls import describe_batches
from fleet.inline import error_hooks
from fleet.inline.caller_job import CallerJob
from fleet.inline.inline_runner import InlineRunner, RunResult
from fleet.inline.lease_request import LeaseRequest
from fleet.inline.preparation import ChildReservation, run_start_hooks
from fleet.model.definitions import ProfileDef, TaskDef, with_cost
from fleet.store import outbox, work

# Any connection can carry this much well within a lease. A larger payload is fetched apart.
_PAYLOAD_KIB = 16


async def run_next(
    waits: WaitMode,
    backend: Backend,
    profile: ProfileDef,
    domain: str,
    run: Callable[[CallerJob, TaskDef], Awaitable[RunResult]] | None = None,
    relayed: list[str] | None = None,
    ran: list[bytes] | None = None,
) -> Job[Any] | None:
    """Claims one job of this profile, if one may start, and runs it. `run` takes the place of the job's own `run`.

    The profiles to which it delivers messages meanwhile are added to `relayed`. A batch runs whole, and its first job
    is returned. The ids of all the jobs that it has run are added to `ran`.
    """
    only_in_children = all(backend.environment.needs_child(task) for task in profile.tasks.values())
    if not (only_in_children or await run_start_hooks(waits, backend, profile)):
        return None
    while job := await _next_job(waits, backend, profile, domain, [] if relayed is None else relayed):
        try:
            with ChildReservation(backend, profile) as reservation:
                task = profile.tasks_and_aliases[job.claim.task.decode()]
                if not (result := await (run(job, task) if run else job.run(waits))).no_child:
                    if any(claim.is_step for claim in job.claims) or not (result.info or result.settled_directly):
                        await relay(waits, backend, profile.name, [profile.name])
                    # A job that lacked its weight or its cost has only been given those, unless that failed.
                    ids = [claim.id for claim in job.claims if result.info or not task.lacks_resources(claim.resources)]
                    if not ids:
                        continue
                    if ran is not None:
                        ran += ids
                    return Job(backend, backend.keys(profile.name), ids[0].decode())
                # The job has gone back to the queue, so that it holds no slot while its child loads.
                await reservation.wait(waits)
                if trouble := reservation.failure:
                    raise FleetError(f"a job of profile {profile.name!r} needs a child process, but {trouble}")
        except BaseException:
            job.put_back_unless_begun()
            raise
    return None


async def _next_job(
    waits: WaitMode, backend: Backend, profile: ProfileDef, domain: str, relayed: list[str]
) -> CallerJob | None:
    while True:
        maintained = await _maintain(waits, backend, profile, domain)
        relayed += maintained.outbox
        job = await _claim(waits, backend, profile, domain)
        # Maintenance that is not finished may yet put jobs in the queue.
        if job or (maintained.next_in > 0 and not maintained.in_grace):
            return job
        if maintained.next_in > 0 and not await backend.environment.sleep(waits, maintained.next_in):
            return None


async def _maintain(waits: WaitMode, backend: Backend, profile: ProfileDef, domain: str) -> work.MaintenanceResult:
    """There may be no worker to recover leases, sweep, and report the jobs that have expired."""
    keys = backend.keys(profile.name)
    with backend.sender() as sender:
        maintain = partial(work.maintain, keys, domain=domain, request=sender.next())
        maintained = await waits.plan(backend, backend.declaring(profile.name, maintain))
    events.log_maintenance(profile.name, maintained)
    if maintained.outbox:
        await relay(waits, backend, profile.name, maintained.outbox)

    async def report(expired: work.Expired) -> list[Future[None]]:
        listeners = InlineRunner.of(backend, profile).listeners
        return error_hooks.report_expired(backend.connections.error_hooks, profile, expired, listeners)

    has_more = maintained.has_expired
    while has_more:
        with backend.sender() as sender:
            expired = await waits.plan(
                backend, work.take_expired(keys, sender.next(), 0, profile.tasks_by_encoded_name())
            )
        for hook in (await waits.future(start_in_background(report(expired))))[-1:]:
            await wait_for_hook(waits, hook)
        has_more = bool(expired.jobs)
    return maintained


async def relay(waits: WaitMode, backend: Backend, profile: str, receivers: list[str]) -> None:
    """Delivers a profile's messages for these receivers, and those that follow from them."""
    await waits.plan(backend, outbox.flush(backend.keys(profile), receivers, outbox.ALONE_SECONDS, backend.declaring))


async def _claim(waits: WaitMode, backend: Backend, profile: ProfileDef, domain: str) -> CallerJob | None:
    exchange = partial(work.exchange, backend.keys(profile.name), worker=backend.connections.name, waits=False)
    tasks = " ".join(profile.runnable_task_names)
    by_name = profile.tasks_by_encoded_name()
    claim = partial(exchange, batches=describe_batches(by_name, waits=False), tasks_with_cost=with_cost(by_name))
    while True:
        asking = LeaseRequest(backend, profile, partial(exchange, payload_kib=0), callers_own=False)
        try:
            plan = claim(asking.request, domain=domain, tasks=tasks, free=1, payload_kib=_PAYLOAD_KIB)
            reply = await waits.plan(backend, plan)
            job = asking.answered(reply)
        except BaseException as error:
            asking.failed(error)
            raise
        if job or (not reply.startable and reply.ask_again_in != 0):
            return job

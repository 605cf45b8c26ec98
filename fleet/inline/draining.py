"""Claims queued jobs for a caller that stands in for a worker, in run_one and drain."""

import contextlib
import time
from concurrent.futures import Future
from functools import partial
from typing import TYPE_CHECKING, Any

from fleet.client import background, fallbacks
from fleet.client.job import Job
from fleet.client.wait_modes import WaitMode, plan_within
from fleet.engine import reporting
from fleet.errors import FleetError
from fleet.inline import running
from fleet.inline.child_waiter import ChildReservation
from fleet.inline.inline_runner import InlineRunner, Ticket
from fleet.store import work
from fleet.transport.plans import Plan

if TYPE_CHECKING:
    from fleet.api.profile import Profile

# Little enough for any link to carry well within a lease.
_PAYLOAD_KIB = 16


async def run_next(waits: WaitMode, profile: "Profile", domain: str) -> Job[Any] | None:
    """Claims one job of this profile, if one may start, and runs it."""
    if not all(running.needs_child(profile, task) for task in profile.tasks.values()):
        await running.start_up(waits, profile)
    while ticket := await _next_ticket(waits, profile, domain):
        ticket.borrowed = True
        with ChildReservation(profile) as reservation:
            if not (await running.run(waits, profile, ticket)).no_child:
                return Job(profile.app, profile.keys, ticket.claim_reply.claims[0].id.decode())
            # The job has gone back to the queue, so that it holds no slot while its child loads.
            await reservation.wait(waits)
            if trouble := reservation.failure:
                raise FleetError(f"a job of profile {profile.name!r} needs a child process, but {trouble}")
    return None


async def _next_ticket(waits: WaitMode, profile: "Profile", domain: str) -> Ticket | None:
    backend = profile.app.backend
    while True:
        maintained, plan = await _maintain(waits, profile, domain), _claim(profile, domain)
        if waits.blocking:
            ticket = backend.run(plan)
        else:
            ticket = await plan_within(waits, backend, plan, None, partial(running.hand_back, profile))
        # Upkeep that is not finished may yet put jobs in the queue.
        if ticket or (maintained.next_in > 0 and (backend.set_clock or not maintained.in_grace)):
            return ticket
        with contextlib.suppress(TimeoutError):
            await waits.future(Future(), maintained.next_in)


async def _maintain(waits: WaitMode, profile: "Profile", domain: str) -> work.MaintenanceResult:
    """There may be no worker to recover leases, sweep, and report the jobs that have expired."""
    backend, keys = profile.app.backend, profile.keys
    maintained = await waits.plan(
        backend, profile.app.declaring(profile.name, partial(work.maintain, keys, domain=domain))
    )
    reporting.log_maintenance(profile.name, maintained)

    async def report(expired: work.Expired) -> list[Future[None]]:
        return InlineRunner.of(profile).report_expired(expired)

    has_more = maintained.has_expired
    while has_more:
        with backend.sender() as sender:
            expired = await waits.plan(
                backend, work.take_expired(keys, sender.next(), 0, map(str.encode, profile.tasks))
            )
        for hook in (await waits.future(background.start(report(expired))))[-1:]:
            await fallbacks.wait_for_hook(waits, hook)
        has_more = bool(expired.jobs)
    return maintained


def _claim(profile: "Profile", domain: str) -> Plan[Ticket | None]:
    backend, keys = profile.app.backend, profile.keys
    tasks = " ".join(name for name, task in profile.tasks.items() if not task.missing_tool)
    while True:
        sent = time.monotonic()
        with backend.sender() as sender:
            name = backend.connections.name
            reply = yield from work.exchange(
                keys,
                sender.next(),
                worker=name,
                domain=domain,
                tasks=tasks,
                free=1,
                waits=False,
                payload_kib=_PAYLOAD_KIB,
            )
        if reply.claim_reply.claims:
            return Ticket(reply.claim_reply, sent, reply.lease)
        if not reply.startable and reply.ask_again_in != 0:
            return None

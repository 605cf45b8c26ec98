"""Runs a leased job in the caller's own process, for dispatch, run_one and drain."""

import asyncio
import contextvars
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from functools import partial
from typing import TYPE_CHECKING, Any

from fleet import current
from fleet.client import background, rescue
from fleet.client.desk import Desk, Ending
from fleet.client.desk import Ticket as Ticket
from fleet.client.job import Job
from fleet.client.waits import Waits, off_the_loop, plan_within
from fleet.runtime import messages
from fleet.runtime.attempts import Attempts
from fleet.runtime.declared import DeclaredTask
from fleet.runtime.programs import Programs
from fleet.store import work
from fleet.store.plans import Plan

if TYPE_CHECKING:
    from fleet.client.profile import Profile

_starting = threading.Lock()


def _tell_desk(profile: "Profile", action: Callable[[Desk], object]) -> None:
    background.loop().call_soon_threadsafe(lambda: action(Desk.of(profile)), context=contextvars.Context())


class _InCaller(Attempts):
    def __init__(self, profile: "Profile", ticket: Ticket) -> None:
        super().__init__(
            profile, Programs(), lambda _, token, mark: _tell_desk(profile, lambda desk: desk.progressed(token, mark))
        )
        self._ticket = ticket

    def finish(self, coroutine: Coroutine[Any, Any, Any], token: bytes) -> Any:
        return off_the_loop(lambda: asyncio.run(coroutine))

    def _succeeded(self, task: DeclaredTask, token: bytes, started: int, value: object) -> messages.Report:
        self._ticket.value = value
        return super()._succeeded(task, token, started, value)

    def _failed(
        self, task: DeclaredTask, token: bytes, started: int, error: BaseException, in_task: bool
    ) -> messages.Report:
        self._ticket.error = error
        return super()._failed(task, token, started, error, in_task)


async def start_up(waits: Waits, profile: "Profile") -> None:
    """Tasks count on on_child_start, so a caller that runs them does it too, once."""
    for hook in (*profile.app.child_starts, *profile.child_starts):
        started = profile.app.backend.connections.started_hooks
        mine: Future[None] = Future()
        with _starting:
            run = started.setdefault(hook, mine)
        if run is not mine:
            await waits.future(run)
            continue
        mine.set_running_or_notify_cancel()
        try:
            await waits.users(hook)
        except BaseException as error:
            del started[hook]
            mine.set_exception(error)
            raise
        mine.set_result(None)


def hand_back(profile: "Profile", ticket: Ticket | None) -> None:
    """For a job that was leased after its caller had gone."""
    if ticket:
        ticket.inline = True
        _tell_desk(profile, lambda desk: desk.admit(ticket))
        _tell_desk(profile, lambda desk: desk.finished(ticket, None))


async def run(waits: Waits, profile: "Profile", ticket: Ticket) -> Ending:
    [claim] = ticket.handover.claims
    settings = profile.tasks[claim.task.decode()].settings
    timed = settings.timeout or settings.deadline or claim.term(b"deadline")
    testing = profile.app.backend.set_clock
    if time.monotonic() > ticket.sent + ticket.lease / 2 and not testing:
        hand_back(profile, ticket)
        return await waits.future(ticket.ended)
    ticket.inline = not settings.gives_up_after(claim.crashes) and (testing or not timed)
    _tell_desk(profile, lambda desk: desk.admit(ticket))
    if ticket.inline:
        await _attempt(waits, profile, ticket)
    ending = await waits.future(ticket.ended)
    if ticket.hook:
        await rescue.wait_for_hook(waits, ticket.hook)
    # The job has its outcome, but Ctrl-C and cancellation are still meant for the caller.
    if isinstance(ticket.error, KeyboardInterrupt | asyncio.CancelledError):
        raise ticket.error
    return ending


async def _attempt(waits: Waits, profile: "Profile", ticket: Ticket) -> None:
    [claim] = ticket.handover.claims
    attempts = _InCaller(profile, ticket)
    order = (messages.RUN, claim.token, claim.id, claim.task, claim.attempt, claim.payload)

    def finished(report: messages.Report | None) -> None:
        _tell_desk(profile, lambda desk: desk.finished(ticket, report))

    def run_plain() -> None:
        report = None
        try:
            report = contextvars.copy_context().run(attempts.run, order)
        finally:
            finished(report)

    if waits.blocking:
        run_plain()
    elif attempts.is_async(order):
        outer = current.running.get()
        finished(await attempts.run_async(order))
        current.running.set(outer)
    else:
        # A thread of its own: in a busy pool the job would wait while it holds a slot.
        threading.Thread(target=contextvars.copy_context().run, args=(run_plain,), name="fleet-job").start()


async def run_next(waits: Waits, profile: "Profile", domain: str) -> Job[Any] | None:
    """Claims one job of this profile, if one may start, and runs it."""
    backend = profile.app.backend
    await start_up(waits, profile)
    plan = _claim(profile, domain)
    if waits.blocking:
        ticket = backend.run(plan)
    else:
        ticket = await plan_within(waits, backend, plan, None, partial(hand_back, profile))
    if ticket is None:
        return None
    await run(waits, profile, ticket)
    return Job(profile.app, profile.keys, ticket.handover.claims[0].id.decode())


def _claim(profile: "Profile", domain: str) -> Plan[Ticket | None]:
    backend, keys = profile.app.backend, profile.keys
    tasks = " ".join(name for name, task in profile.tasks.items() if not task.missing_tool)
    # There may be no worker to recover leases and sweep.
    yield from profile.app.declaring(profile.name, partial(work.tend, keys, domain=domain))
    while True:
        sent = time.monotonic()
        with backend.sender() as sender:
            name = backend.connections.name
            reply = yield from work.exchange(
                keys, sender.next(), worker=name, domain=domain, tasks=tasks, free=1, waits=False
            )
        if reply.handover.claims:
            return Ticket(reply.handover, sent, reply.lease)
        if not reply.startable and reply.ask_again_in != 0:
            return None

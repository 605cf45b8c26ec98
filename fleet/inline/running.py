"""Runs a leased job in the caller's own process, for dispatch, run_one and drain."""

import asyncio
import contextlib
import contextvars
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any

from fleet.client.backend import Backend
from fleet.client.job import wait_for_hook
from fleet.client.wait_modes import WaitMode, background_loop, before_exit, off_the_loop
from fleet.executor import contexts, messages
from fleet.executor.attempts import Attempts, Programs
from fleet.executor.loading import child_hooks, hook_key
from fleet.inline import nested_leases
from fleet.inline.inline_runner import Ending, InlineRunner, Ticket
from fleet.model.definitions import ProfileDef, TaskDef
from fleet.store import jobs


def _tell_inline_runner(backend: Backend, profile: ProfileDef, action: Callable[[InlineRunner], object]) -> None:
    background_loop().call_soon_threadsafe(
        lambda: action(InlineRunner.of(backend, profile)), context=contextvars.Context()
    )


class _InCaller(Attempts):
    def __init__(self, backend: Backend, profile: ProfileDef, ticket: Ticket) -> None:
        super().__init__(
            profile,
            Programs(),
            lambda _, token, mark: _tell_inline_runner(
                backend, profile, lambda inline_runner: inline_runner.progressed(token, mark)
            ),
        )
        self._ticket = ticket
        contexts.add_values_of(profile.start_hooks, self.context)

    def finish(self, coroutine: Coroutine[Any, Any, Any], token: bytes) -> Any:
        return off_the_loop(lambda: asyncio.run(coroutine))

    def _succeeded(self, task: TaskDef, token: bytes, started: int, value: object) -> messages.Report:
        self._ticket.value = value
        return super()._succeeded(task, token, started, value)

    def _failed(
        self, task: TaskDef, token: bytes, started: int, error: BaseException, in_task: bool
    ) -> messages.Report:
        self._ticket.error = error
        return super()._failed(task, token, started, error, in_task)


async def start_up(waits: WaitMode, backend: Backend, profile: ProfileDef) -> None:
    """Tasks count on on_child_start, so a caller that runs them does it too, once."""
    started = backend.connections.started_hooks
    for hook in profile.start_hooks:
        if (key := hook_key(hook)) in child_hooks:
            continue
        mine: Future[bool] = Future()
        mine.set_running_or_notify_cancel()
        # If another caller's run of the hook fails, this one tries for itself.
        while (run := started.setdefault(key, mine)) is not mine and not await waits.future(run):
            pass
        if run is mine:
            try:
                await waits.call_user(contexts.call_hook, hook)
            except BaseException:
                del started[key]
                mine.set_result(False)
                raise
            mine.set_result(True)


def _is_for_caller(error: BaseException | None) -> bool:
    """Ctrl-C, a signal handler's exit and cancellation surface in the task, but are meant for its caller."""
    if isinstance(error, asyncio.CancelledError):
        with contextlib.suppress(RuntimeError):
            return bool((task := asyncio.current_task()) and task.cancelling())
    return isinstance(error, KeyboardInterrupt | SystemExit)


def hand_back(backend: Backend, profile: ProfileDef, ticket: Ticket | None) -> None:
    """For a job that was leased after its caller had gone."""
    if ticket:
        ticket.inline = True
        _tell_inline_runner(backend, profile, lambda inline_runner: inline_runner.admit(ticket))
        _tell_inline_runner(backend, profile, lambda inline_runner: inline_runner.finished(ticket, None))
        before_exit(ticket.wait_until_settled)


async def run(waits: WaitMode, backend: Backend, profile: ProfileDef, ticket: Ticket) -> Ending:
    [claim] = ticket.claim_reply.claims
    task = profile.tasks[claim.task.decode()]
    discard_note = nested_leases.note(backend, profile, claim.id.decode(), token=claim.token.decode())
    ticket.settled.add_done_callback(lambda _: discard_note())
    if claim.job_ended or backend.environment.has_passed(ticket.sent + ticket.lease / 2):
        hand_back(backend, profile, ticket)
        return await waits.future(ticket.ended)
    timed = backend.environment.needs_child(task, claim.option(b"deadline"))
    ticket.inline = not timed and not task.settings.gives_up_after(claim.crashes)
    try:
        if ticket.inline:
            await _attempt(waits, backend, profile, ticket)
        else:
            _tell_inline_runner(backend, profile, lambda inline_runner: inline_runner.admit(ticket))
        ending = await waits.future(ticket.ended)
    finally:
        # A process that exits before Redis has the verdict would have the job run again.
        if not ticket.settled.done() and (ticket.inline or ticket.ended.done()):
            before_exit(ticket.wait_until_settled)
    if ticket.hook:
        await wait_for_hook(waits, ticket.hook)
    if ticket.error and _is_for_caller(ticket.error):
        raise ticket.error
    return ending


async def _attempt(waits: WaitMode, backend: Backend, profile: ProfileDef, ticket: Ticket) -> None:
    [claim] = ticket.claim_reply.claims
    attempts = _InCaller(backend, profile, ticket)

    def finished(report: messages.Report | None) -> None:
        verdict = None if _is_for_caller(ticket.error) else report
        _tell_inline_runner(backend, profile, lambda inline_runner: inline_runner.finished(ticket, verdict))

    def run_plain() -> None:
        finished(attempts.run(order))

    def run_on_thread() -> None:
        run_plain()
        # Its caller may have left, and then only this thread keeps the process alive.
        ticket.wait_until_settled()

    async def run_async() -> None:
        finished(await attempts.run_async(order))

    try:
        _tell_inline_runner(backend, profile, lambda inline_runner: inline_runner.admit(ticket))
        if claim.lacks_payload:
            payload = await waits.plan(backend, jobs.payload(backend.keys(profile.name), claim.id.decode()))
            claim.payload = payload or b""
        order = (messages.RUN, claim.token, claim.id, claim.task, claim.attempt, claim.payload)
        if waits.blocking:
            run_plain()
        elif attempts.is_async(order):
            await asyncio.create_task(run_async(), context=attempts.context.copy())
        else:
            # A thread of its own: in a busy pool the job would wait while it holds a slot.
            threading.Thread(target=contextvars.copy_context().run, args=(run_on_thread,), name="fleet-job").start()
    except BaseException:
        # An interrupt can land anywhere, and the desk would renew the lease for ever.
        finished(None)
        raise

"""Finds the leases whose holders are coroutines that do nothing but wait for jobs.

A coroutine that awaits a job may be under `asyncio.timeout`, or may have other tasks at work. asyncio has no public way
to ask about either, so this reads its tasks and timers. Whatever it does not recognise counts as work.
"""

import asyncio
import gc
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextvars import Context
from types import FrameType
from typing import Any

from fleet.client.deadlocks.waits import Blocked, Caller, Wait, jobs_on_this_thread, leases_of
from fleet.executor import child_loops
from fleet.model.current import CurrentJob, running
from fleet.store.waits import Lease

Task = asyncio.Task[Any]

# The names of the callbacks of two kinds of timer.
_FLEET_SLEEP, _ASYNCIO_SLEEP = "_wake_here", "_set_result_unless_cancelled"


def blocked_on_this_loop(waits: Iterable[Wait], slots: dict[Lease, Caller]) -> dict[Lease, Blocked]:
    """Call it between the loop's steps. It takes the waits oldest first."""
    loop = _Loop(waits)
    of_job = {job: loop.waits_of_job(job) for job in loop.tasks_of if job}
    found = {
        lease: Blocked(its, job)
        for job, its in of_job.items()
        if job and any(map(_is_main_task, loop.tasks_of[job]))
        for lease in leases_of(job)
    }

    # Code that has started this loop goes on when the loop ends.
    below = jobs_on_this_thread()
    of_thread = of_job.get(below[0], frozenset()) if below else loop.waits_of_all()
    found |= {lease: Blocked(of_thread, job) for job in below for lease in leases_of(job)}

    for lease, (thread, task) in slots.items():
        if thread != threading.get_ident():
            continue
        if task is None:
            found[lease] = Blocked(of_thread)
        elif job := _job_of(task):
            found[lease] = Blocked(of_job.get(job, frozenset()))
        # Outside a job, nothing says whose timeout a timer is.
        elif loop.timers_of[None] <= {_ASYNCIO_SLEEP}:
            found[lease] = Blocked(loop.waits_of([task]))
    return {lease: blocked for lease, blocked in found.items() if blocked.waits}


def blocked_with_their_loop(waits: Iterable[Wait]) -> dict[Lease, Blocked]:
    """A blocking wait in a coroutine holds up every job on its loop. Any thread may call it, with the oldest first."""
    found = {}
    for loop, wait in {wait.blocked_loop: wait for wait in waits}.items():
        if loop is None:
            continue
        for held in child_loops.held_jobs.get(loop, list)():
            found[Lease(held.profile, held.short_id.decode(), int(held.token))] = Blocked(frozenset([wait]))
        for job in filter(None, map(_job_of, filter(_is_main_task, asyncio.all_tasks(loop)))):
            found |= dict.fromkeys(leases_of(job), Blocked(frozenset([wait]), job))
    return found


class _Loop:
    """Its methods give the waits in which some tasks are. If any of those tasks has other work, they give none."""

    def __init__(self, waits: Iterable[Wait]) -> None:
        self._wait_of = {wait.caller.task: wait for wait in waits}
        self.tasks_of: dict[CurrentJob | None, list[Task]] = defaultdict(list)
        # The names of the timers' callbacks.
        self.timers_of: dict[CurrentJob | None, set[str]] = defaultdict(set)
        for task in asyncio.all_tasks():
            self.tasks_of[_job_of(task)].append(task)
        for timer in _timers(asyncio.get_running_loop()):
            names = {getattr(each, "__name__", "") for each in gc.get_referents(timer) if callable(each)}
            if _FLEET_SLEEP not in names:
                self.timers_of[_job_of(timer)].add(_ASYNCIO_SLEEP if _ASYNCIO_SLEEP in names else "other")

    def waits_of_job(self, job: CurrentJob) -> frozenset[Wait]:
        return frozenset() if self.timers_of[job] else self.waits_of(self.tasks_of[job])

    def waits_of_all(self) -> frozenset[Wait]:
        has_timers = any(self.timers_of.values())
        return frozenset() if has_timers else self.waits_of(task for its in self.tasks_of.values() for task in its)

    def waits_of(self, tasks: Iterable[Task]) -> frozenset[Wait]:
        found: set[Wait] = set()
        to_visit: set[Any] = set(tasks)
        visited, jobs = set(), set()
        while to_visit:
            visited.add(future := to_visit.pop())
            if isinstance(future, asyncio.Task):
                jobs.add(_job_of(future))
            if future in self._wait_of and not isinstance(future._fut_waiter, asyncio.Task):
                found.add(self._wait_of[future])
            elif (awaited := _awaited_by(future)) is None:
                return frozenset()
            else:
                to_visit.update(each for each in awaited if each not in visited and not each.done())
        # A task may be awaiting a job that it has dispatched, which has timers of its own.
        return frozenset() if any(self.timers_of[job] for job in jobs if job) else frozenset(found)


def _is_main_task(task: Task) -> bool:
    """A job may also have tasks on the loop of another thread, and then its own code is not among them."""
    frame = next(_frames(task), None)
    return bool(frame and _module(frame).startswith("fleet.executor."))


def _awaited_by(future: Any) -> Iterable[Any] | None:
    """The futures of which one must end before this can go on, or None if something else may let it."""
    if not isinstance(future, asyncio.Task):
        return getattr(future, "_children", None)  # those of asyncio.gather
    if (waiter := future._fut_waiter) is None or waiter.done():  # type: ignore[attr-defined]
        return None
    frames = list(_frames(future))
    if not frames or not _module(frames[-1]).startswith("asyncio."):
        return [waiter]
    names = frames[-1].f_locals
    if isinstance(owner := names.get("self"), asyncio.TaskGroup):
        return list(owner._tasks)
    if isinstance(owner, asyncio.Semaphore):
        # It limits how many of the job's tasks wait at once, and those are looked at too.
        return []
    return list(names["fs"]) if frames[-1].f_code.co_name == "_wait" else [waiter]


def _frames(task: Task) -> Iterator[FrameType]:
    """Outermost first."""
    coroutine: Any = task.get_coro()
    while frame := getattr(coroutine, "cr_frame", None) or getattr(coroutine, "gi_frame", None):
        yield frame
        coroutine = getattr(coroutine, "cr_await", None) or getattr(coroutine, "gi_yieldfrom", None)


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _timers(loop: asyncio.AbstractEventLoop) -> Iterator[Any]:
    """asyncio keeps them in an attribute. uvloop keeps them in a field that only the garbage collector can show."""
    for held in (*getattr(loop, "__dict__", {}).values(), *gc.get_referents(loop)):
        if isinstance(held, list | set):
            yield from (each for each in list(held) if type(each).__name__ == "TimerHandle" and not each.cancelled())


def _job_of(task_or_timer: object) -> CurrentJob | None:
    """Python 3.11 and uvloop have no `get_context`."""
    return next((each.get(running) for each in gc.get_referents(task_or_timer) if type(each) is Context), None)

"""Makes a child's event loops, of the kind that the app has chosen."""

import asyncio
import weakref
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from typing import Any

from fleet.executor import if_django
from fleet.model import current


def new_loop(factory: Callable[[], Any] | None, work: dict[Any, int]) -> asyncio.AbstractEventLoop:
    """It keeps in `work` what goes on when a job's coroutine is cancelled: calls on threads, and asyncio tasks."""
    loop: asyncio.AbstractEventLoop = (factory or asyncio.new_event_loop)()
    if not isinstance(loop, asyncio.AbstractEventLoop):
        raise TypeError(f"loop_factory must return an event loop, not {type(loop).__name__}")
    pool: Executor = ThreadPoolExecutor(thread_name_prefix="asyncio")

    def set_default_executor(executor: Executor) -> None:
        nonlocal pool
        pool = executor

    def run_in_executor(executor: Executor | None, func: Callable[..., Any], *args: Any) -> Any:
        job = current.running.get()
        if job and not executor:
            func = partial(if_django.call, func, keep=True)
        future = (executor or pool).submit(func, *args)
        if job:
            work[future] = job.token
            future.add_done_callback(work.pop)
        return asyncio.wrap_future(future, loop=loop)

    def create_task(*args: Any, **options: Any) -> Any:
        task = type(loop).create_task(loop, *args, **options)
        if job := current.running.get():
            # A task that nothing will ever wake is collected, and never done.
            known_as = weakref.ref(task, lambda gone: work.pop(gone, None))
            work[known_as] = job.token
            task.add_done_callback(lambda _: work.pop(known_as, None))
        return task

    def close() -> None:
        """Does nothing. A loop lasts as long as its thread, and by then its sockets may have been collected."""

    # The app may have chosen any class, so the methods are set on the instance.
    for method in (set_default_executor, run_in_executor, create_task, close):
        setattr(loop, method.__name__, method)
    return loop

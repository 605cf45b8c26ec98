"""Makes a child's event loops, of the kind that the app has chosen."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from functools import partial
from typing import Any

from fleet.executor import if_django
from fleet.model import current


def new_loop(factory: Callable[[], Any] | None, sent: dict[Future[Any], int]) -> asyncio.AbstractEventLoop:
    """It notes in `sent` the work that each job sends to a thread, which goes on even if the coroutine is cancelled."""
    loop: asyncio.AbstractEventLoop = (factory or asyncio.new_event_loop)()
    if not isinstance(loop, asyncio.AbstractEventLoop):
        raise TypeError(f"loop_factory must return an event loop, not a {type(loop).__name__}")
    pool: Executor = ThreadPoolExecutor(thread_name_prefix="asyncio")

    def set_default_executor(self: object, executor: Executor) -> None:
        nonlocal pool
        pool = executor

    def run_in_executor(self: Any, executor: Executor | None, func: Callable[..., Any], *args: Any) -> Any:
        job = current.running.get()
        if job and not executor:
            func = partial(if_django.call, func, keep=True)
        future = (executor or pool).submit(func, *args)
        if job:
            sent[future] = job.token
            future.add_done_callback(sent.pop)
        return asyncio.wrap_future(future, loop=self)

    def stay_open(self: object) -> None:
        """A loop lasts as long as its thread, and by then its sockets may have been collected."""

    methods = {"set_default_executor": set_default_executor, "run_in_executor": run_in_executor, "__del__": stay_open}
    loop.__class__ = type(type(loop).__name__, (type(loop),), {"__module__": type(loop).__module__, **methods})
    return loop

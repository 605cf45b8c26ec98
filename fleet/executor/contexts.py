"""The context variables that a job starts with, where it runs in its caller's process.

The caller that runs the start-up hooks is seldom the one that runs a job. So what each hook sets is recorded, and
set again for every job.
"""

import inspect
from collections.abc import Callable, Coroutine, Iterable
from contextvars import Context, ContextVar, copy_context
from typing import Any

from fleet.model import current

Hook = Callable[[], object]

_set_by: dict[int, dict[ContextVar[Any], object]] = {}


def outside_job() -> Context:
    """A copy of the present context, less whatever the job that is running here has set."""
    job = current.running.get()
    return job.start_context.copy() if job else copy_context()


def call_hook(hook: Hook) -> object:
    """Returns what the hook does, which may be a coroutine to await."""
    before = copy_context()

    def record() -> None:
        changed = {var: value for var, value in copy_context().items() if var not in before or before[var] is not value}
        _set_by[id(hook)] = changed

    async def finish(coroutine: Coroutine[Any, Any, object]) -> None:
        await coroutine
        record()

    result = hook()
    record()
    return finish(result) if inspect.iscoroutine(result) else result


def add_values_of(hooks: Iterable[Hook], context: Context) -> None:
    for hook in hooks:
        for var, value in _set_by.get(id(hook), {}).items():
            context.run(var.set, value)

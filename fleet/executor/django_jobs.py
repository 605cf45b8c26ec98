"""What every job needs in a process that has set Django up, whether or not the app uses `fleet.contrib.django`.

Attempts imports this only once something else has imported `django.db`.
"""

import asyncio
from collections.abc import Coroutine
from typing import Any

from fleet.model.current import CurrentJob
from fleet.util.host import off_the_loop


def around_job(job: CurrentJob) -> object:
    """The outermost around_job hook."""
    return None


def run_in_caller(coroutine: Coroutine[Any, Any, Any]) -> Any:
    """Runs the coroutine of a job that its caller runs, from code that is not async."""
    return off_the_loop(lambda: asyncio.run(coroutine))

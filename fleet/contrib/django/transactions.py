"""Submits a job only if the transaction commits, so that a worker never looks for rows that are not there yet."""

from typing import Any, ParamSpec

from django.db import transaction

from fleet import ConfigError
from fleet.api.task import Calls

P = ParamSpec("P")


def submit_on_commit(task: Calls[P, Any], /, *args: P.args, **kwargs: P.kwargs) -> None:
    """Submits the job when the default database's transaction commits, or at once outside a transaction.

    The arguments are checked and copied now, so a bad one raises while the transaction can still roll back.
    `task` may have options, as in `task.options(delay=60)`.
    """
    if not isinstance(task, Calls):
        raise ConfigError(f"submit_on_commit takes a Fleet task and then its arguments, not {type(task).__name__}")
    transaction.on_commit(task.prepare(*args, **kwargs))

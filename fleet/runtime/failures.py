"""Exceptions on their way out of a child: as text, as advice on retrying, and as a copy for on_error."""

import contextlib
import importlib
from functools import reduce
from typing import Any

from fleet import checks, errors
from fleet.codec import Classes, Codec
from fleet.errors import Abort, EncodeError, Retry, TaskFailed
from fleet.records import ErrorInfo, JobInfo
from fleet.runtime.messages import Failure
from fleet.settings import ENDLESS, TaskSettings

_MAX_COPY = 256 * 1024

_classes = Classes()
_classes.register(JobInfo)
local_codec = Codec(_classes, 4 * 1024 * 1024)

# The types that Fleet itself gives to an outcome. They have no traceback, unlike a task's own errors.
_OWN_ERRORS = {kind.__name__: kind for kind in (errors.TaskTimeout, errors.JobExpired, errors.JobCancelled)}


def as_exception(error: ErrorInfo, job_id: str) -> TaskFailed:
    kind = TaskFailed if error.traceback else _OWN_ERRORS.get(error.type, TaskFailed)
    return kind(error.type, error.message, error.traceback, job_id)


def describe(error: BaseException, settings: TaskSettings, *, in_task: bool) -> Failure:
    """Errors that are not `in_task` come from the codec, and would only come again, until the next deploy."""
    try:
        if error.__traceback__:
            error.__traceback__ = error.__traceback__.tb_next or error.__traceback__
        info = ErrorInfo.of(error)
    except BaseException:
        info = ErrorInfo(type(error).__name__, "the error could not be printed")
    fault = in_task and not isinstance(error, Abort)
    after = None
    if isinstance(error, Retry):
        with contextlib.suppress(Exception):
            after = max(0, checks.signed_seconds("after", error.after))
    may_retry = fault and isinstance(error, (Retry, *settings.retry_on)) if in_task else settings.retries == ENDLESS
    return Failure(info.to_bytes(), may_retry, after, fault, _copy(error) if settings.on_error else b"")


def _builtin_base(kind: type[BaseException]) -> Any:
    return next(base for base in kind.__mro__ if base.__module__ == "builtins")


def _crosses(value: object) -> bool:
    with contextlib.suppress(EncodeError):
        return bool(local_codec.encode(value, ""))
    return False


def _copy(error: BaseException) -> bytes:
    kind = type(error)
    with contextlib.suppress(Exception):
        args = [arg if _crosses(arg) else str(arg) for arg in _builtin_base(kind).__reduce__(error)[1]]
        attributes = {name: value for name, value in vars(error).items() if _crosses(value)}
        copy = local_codec.encode([kind.__module__, kind.__qualname__, args, attributes], "")
        return copy if len(copy) <= _MAX_COPY else b""
    return b""


def rebuild(copy: bytes, info: JobInfo) -> BaseException:
    """The exception as near as it can be made in another process. `copy` never comes from Redis."""
    assert info.error
    with contextlib.suppress(Exception):
        module, name, args, attributes = local_codec.decode(copy, "")
        kind: Any = reduce(getattr, name.split("."), importlib.import_module(module))
        base = _builtin_base(kind)
        error: BaseException = base.__new__(kind, *args)
        base.__init__(error, *args)
        vars(error).update(attributes)
        str(error)
        error.add_note(f"\nIn the task:\n{info.error.traceback.rstrip()}")
        return error
    return as_exception(info.error, info.id)

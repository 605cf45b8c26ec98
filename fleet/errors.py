"""Every error that Fleet raises for its own reasons."""

import contextlib
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from numbers import Real
from typing import Any, Literal

_LONGEST_SNOOZE = 10 * 366 * 86400
_DEFAULT_THROTTLE = 1.0


class FleetError(Exception):
    """The base of all of Fleet's errors. `Stopped` is not one of them."""


class FleetWarning(UserWarning):
    """A setting was unusable, and its default is used instead."""


class ConfigError(FleetError, ValueError):
    """A URL, name, option or declaration is wrong."""


class UnknownProfile(FleetError, KeyError):
    """No profile of this name is declared."""

    # KeyError would print the message in quotes.
    __str__ = Exception.__str__


class UnknownFacet(FleetError, KeyError):
    """The catalog has no facet of this name."""

    __str__ = Exception.__str__


class BadArguments(FleetError, TypeError):
    """The arguments do not fit the task's signature."""


class EncodeError(FleetError, TypeError, ValueError):
    """A value would not come back equal and of the same type, so it was not sent."""


class PayloadTooLarge(EncodeError):
    """A value is over the size limit, or nested too deep."""


class DecodeError(FleetError, ValueError):
    """Stored bytes cannot be turned back into a value here."""


class DefinitionMismatch(DecodeError):
    """The value is intact, but names a class, a member or a field that this process's code lacks, or the reverse."""


class SubmitError(FleetError):
    """An error that can end a submit partway.

    `accepted` holds the jobs that were queued before it. They will run.
    """

    accepted: Sequence[Any] = ()


class QueueFull(SubmitError):
    """The profile's queue is at `max_queue`, or the key's at `key_max_queue`.

    `shed` is the number of jobs that were refused, and `shed_items` their places in `submit_many`.
    """

    shed: int = 1
    shed_items: Sequence[int] = (0,)


class OverLimit(SubmitError, ValueError):
    """A job or a slot weighs more than the whole budget, or costs more than a whole quota, so it could never start."""


class CircuitOpen(SubmitError):
    """The profile's circuit breaker is open, so the call was not made."""


class Unavailable(SubmitError):
    """Redis did not answer in time, or cannot serve the request now."""


class AccessDenied(Unavailable):
    """Redis refused the credentials, or their rights."""


class UnsafeServer(Unavailable):
    """Redis is too old, drops keys when it is full, or cannot say that its replicas have a job."""


class NewerFormat(FleetError):
    """A newer release of Fleet wrote this profile's data."""


class ScriptError(SubmitError):
    """One of Fleet's Lua scripts failed in Redis. The message names the file and the line.

    The script keeps the writes that it had made, so the request is not sent again.
    """


class StaleMetrics(FleetError):
    """The coordinator's metrics are missing or too old to act on."""


class JobNotFound(FleetError, LookupError):
    """There is no such job, or its outcome is no longer kept."""


class IdConflict(FleetError):
    """The id that was chosen for a job belongs to a job of another task, or to one whose work has not stopped yet."""


class ResultNotKept(FleetError):
    """The job succeeded, but its value is gone.

    Its task has `keep_result=0`, or it streamed more items than a result can hold, or the value had been read and Redis
    needed the memory.
    """


class ResultTimeout(FleetError, TimeoutError):
    """The wait ran out. The job goes on."""


class Deadlock(FleetError):
    """The wait could never end, because the slots that it needs are held by code that waits too. The job goes on."""


class TaskFailed(FleetError):
    """The job failed. `type`, `message` and `traceback` describe the error on the worker."""

    def __init__(self, type: str, message: str, traceback: str = "", job_id: str = "") -> None:
        # Through super(), subclasses that are OSErrors would read these as an errno and a file name.
        self.args = (type, message, traceback, job_id)
        self.type = type
        self.message = message
        self.traceback = traceback
        self.job_id = job_id
        if traceback:
            self.add_note(f"\nOn the worker:\n{traceback.rstrip()}")

    def __str__(self) -> str:
        return f"{self.type}: {self.message}" if self.message else self.type


class TaskTimeout(TaskFailed, TimeoutError):
    """The job's last attempt ran past the task's `timeout`, and was stopped."""


class JobExpired(TaskFailed, TimeoutError):
    """The job's `deadline` passed before it had an outcome."""


class JobCancelled(TaskFailed):
    """The job was cancelled."""


class NoSlot(FleetError, TimeoutError):
    """No slot came free in time."""


class LeaseLost(FleetError):
    """The slot's lease ran out while it was in use, so others may have had the slot meanwhile."""


class WindowConflict(FleetError):
    """A receipt has this ref, but another hash."""


class CommandFailed(FleetError):
    """A command exited with a code other than 0."""


class Retry(FleetError):
    """Raised by a task to be tried again, `after` some seconds. It uses up one of the task's retries."""

    after: float | None = None

    def __init__(self, message: str = "", *, after: float | timedelta | None = None) -> None:
        super().__init__(message or "the task asked for a retry")
        self.after = after.total_seconds() if isinstance(after, timedelta) else after


class Abort(FleetError):
    """Raised by a task to fail now, with no retry. It does not count against the circuit breaker."""


class StreamNotRead(Abort):
    """Fails a generator task that could not go on, because nobody read its items for `stream_timeout`."""


class StreamBroken(FleetError):
    """A stream cannot go on from its position without missing or repeating items."""


class Snooze(FleetError):
    """Raised by a task to run again after some seconds. It is not a failure, and uses none of the task's retries."""

    def __init__(self, after: float | timedelta) -> None:
        seconds = after.total_seconds() if isinstance(after, timedelta) else after
        if isinstance(seconds, bool) or not isinstance(seconds, Real) or not abs(float(seconds)) <= _LONGEST_SNOOZE:
            raise ConfigError(f"Snooze takes a timedelta or a number of seconds, of ten years at most, not {after!r}")
        self.after = max(0.0, float(seconds))
        super().__init__(self.after)


class Throttled(Snooze):
    """Raised by a task that an API has told to wait. It snoozes, and the profile starts no other job meanwhile.

    `after` may be a Retry-After header as it came: seconds or an HTTP date. With None, or a date that has passed, the
    wait is a second. With `scope="key"`, only the jobs of this job's key wait.
    """

    def __init__(
        self,
        after: float | timedelta | datetime | str | bytes | None = None,
        scope: Literal["profile", "key"] = "profile",
    ) -> None:
        if scope not in ("profile", "key"):
            raise ConfigError(f'the scope of Throttled must be "profile" or "key", not {scope!r}')
        try:
            super().__init__(_retry_after(after))
        except (ValueError, OverflowError):
            raise ConfigError(
                "Throttled takes seconds, a timedelta, a Retry-After header or a datetime with a time zone, for ten"
                f" years at most, not {repr(after)[:100]}"
            ) from None
        self.scope = scope


def _retry_after(after: float | timedelta | datetime | str | bytes | None) -> float | timedelta:
    if isinstance(after, bytes):
        after = after.decode()
    if after is None or (isinstance(after, str) and not after.strip()):
        return _DEFAULT_THROTTLE
    if isinstance(after, str):
        with contextlib.suppress(ValueError):
            return float(after)
        # This is slow to import, and seldom needed.
        from email.utils import parsedate_to_datetime

        # The oldest form of HTTP date names no zone, and is in UTC like the others.
        after = parsedate_to_datetime(after)
        after = after.replace(tzinfo=after.tzinfo or UTC)
    if not isinstance(after, datetime):
        return after
    if after.utcoffset() is None:
        raise ValueError(after)
    left = (after - datetime.now(UTC)).total_seconds()
    return left if left > 0 else _DEFAULT_THROTTLE


class Stopped(BaseException):
    """Raised inside a task that has to stop, so that its `finally` blocks run. `except Exception` does not catch it.

    `reason` is "timeout", "deadline", "cancelled", "shutdown" or "lease lost".
    """

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason

"""Every error that Fleet raises for its own reasons."""

from collections.abc import Sequence
from typing import Any


class FleetError(Exception):
    """The base of all of Fleet's errors."""


class FleetWarning(UserWarning):
    """A setting was unusable, and its default is used instead."""


class ConfigError(FleetError, ValueError):
    """A URL, name, option or declaration is wrong."""


class UnknownProfile(FleetError, KeyError):
    """No profile of this name is declared."""

    # KeyError would print the message in quotes.
    __str__ = Exception.__str__


class BadArguments(FleetError, TypeError):
    """The arguments do not fit the task's signature."""


class EncodeError(FleetError, TypeError, ValueError):
    """A value would not come back equal and of the same type, so it was not sent."""


class PayloadTooLarge(EncodeError):
    """A value is over the size limit, or nested too deep."""


class DecodeError(FleetError, ValueError):
    """Stored bytes cannot be turned back into a value here."""


class SubmitError(FleetError):
    """An error that can end a submit partway.

    `accepted` holds the jobs that were queued before it. They will run.
    """

    accepted: Sequence[Any] = ()


class QueueFull(SubmitError):
    """The profile's queue is at `max_queue`. `shed` is the number of jobs that were turned away."""

    shed: int = 1


class Unavailable(SubmitError):
    """Redis did not answer in time, or cannot serve the request now."""


class AccessDenied(Unavailable):
    """Redis refused the credentials, or their rights."""


class NewerFormat(FleetError):
    """A newer release of Fleet wrote this profile's data."""


class JobNotFound(FleetError, LookupError):
    """There is no such job, or its outcome is no longer kept."""


class ResultNotKept(FleetError):
    """The job succeeded, but its task has `keep_result=0`."""


class ResultTimeout(FleetError, TimeoutError):
    """The wait ran out. The job goes on."""


class TaskFailed(FleetError):
    """The job failed. `type`, `message` and `traceback` describe the error on the worker."""

    def __init__(self, type: str, message: str, traceback: str = "", job_id: str = "") -> None:
        super().__init__(type, message, traceback, job_id)
        self.type = type
        self.message = message
        self.traceback = traceback
        self.job_id = job_id
        if traceback:
            self.add_note(f"\nOn the worker:\n{traceback.rstrip()}")

    def __str__(self) -> str:
        return f"{self.type}: {self.message}" if self.message else self.type

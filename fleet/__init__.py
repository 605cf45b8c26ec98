"""Fleet: run Python functions on many hosts, within fleet-wide budgets."""

from fleet.client.app import Fleet
from fleet.client.job import Job
from fleet.client.profile import Profile
from fleet.client.task import Task
from fleet.errors import (
    AccessDenied,
    BadArguments,
    ConfigError,
    DecodeError,
    EncodeError,
    FleetError,
    FleetWarning,
    JobNotFound,
    NewerFormat,
    PayloadTooLarge,
    QueueFull,
    ResultNotKept,
    ResultTimeout,
    TaskFailed,
    Unavailable,
    UnknownProfile,
)
from fleet.records import ErrorInfo, JobInfo, ProfileMetrics, State

__all__ = [
    "AccessDenied",
    "BadArguments",
    "ConfigError",
    "DecodeError",
    "EncodeError",
    "ErrorInfo",
    "Fleet",
    "FleetError",
    "FleetWarning",
    "Job",
    "JobInfo",
    "JobNotFound",
    "NewerFormat",
    "PayloadTooLarge",
    "Profile",
    "ProfileMetrics",
    "QueueFull",
    "ResultNotKept",
    "ResultTimeout",
    "State",
    "Task",
    "TaskFailed",
    "Unavailable",
    "UnknownProfile",
]

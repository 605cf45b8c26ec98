"""Fleet: run Python functions on many hosts, within fleet-wide budgets."""

from typing import TYPE_CHECKING

from fleet import aio
from fleet.admin.jobs import Page
from fleet.api.app import Fleet
from fleet.api.catalog import Catalog, Facet
from fleet.api.flows import Step, group
from fleet.api.gathering import as_completed, gather
from fleet.api.profile import Profile
from fleet.api.search import Search
from fleet.api.task import Task
from fleet.api.windows import WindowTask
from fleet.client.job import Job
from fleet.client.streams.stream import AsyncStream, Stream
from fleet.client.submitter import Admission
from fleet.errors import (
    Abort,
    AccessDenied,
    BadArguments,
    CircuitOpen,
    CommandFailed,
    ConfigError,
    Deadlock,
    DecodeError,
    DefinitionMismatch,
    EncodeError,
    FleetError,
    FleetWarning,
    IdConflict,
    JobCancelled,
    JobExpired,
    JobNotFound,
    LeaseLost,
    NewerFormat,
    NoSlot,
    OverLimit,
    PayloadTooLarge,
    QueueFull,
    ResultNotKept,
    ResultTimeout,
    Retry,
    ScriptError,
    Snooze,
    StaleMetrics,
    Stopped,
    StreamBroken,
    StreamNotRead,
    SubmitError,
    TaskFailed,
    TaskTimeout,
    Throttled,
    Unavailable,
    UnknownFacet,
    UnknownProfile,
    UnsafeServer,
    WindowConflict,
)
from fleet.inline.slot import Slot
from fleet.model.adaptive import Adaptive
from fleet.model.current import CurrentJob, current_job, progress
from fleet.model.flows import StepInfo
from fleet.model.key_limits import KeyInfo
from fleet.model.metrics import ProfileMetrics, WorkerInfo
from fleet.model.policies import Breaker, Executor, Scaling
from fleet.model.records import Attempt, Cause, CommandResult, ErrorInfo, JobInfo, Progress, State
from fleet.model.resources import Quota
from fleet.model.schedule import ScheduleInfo
from fleet.model.submissions import Submission
from fleet.model.window import Window

if TYPE_CHECKING:
    from fleet import receipts
    from fleet.worker.embedded import Worker
else:

    def __getattr__(name: str) -> object:
        # These import redis and sqlite3, which producers and children should not pay for up front.
        if name == "receipts":
            # `from fleet import receipts` would call this function again.
            import fleet.receipts

            return fleet.receipts
        if name != "Worker":
            raise AttributeError(f"module 'fleet' has no attribute {name!r}")
        from fleet.worker.embedded import Worker

        return Worker


__all__ = [
    "Abort",
    "AccessDenied",
    "Adaptive",
    "Admission",
    "AsyncStream",
    "Attempt",
    "BadArguments",
    "Breaker",
    "Catalog",
    "Cause",
    "CircuitOpen",
    "CommandFailed",
    "CommandResult",
    "ConfigError",
    "CurrentJob",
    "Deadlock",
    "DecodeError",
    "DefinitionMismatch",
    "EncodeError",
    "ErrorInfo",
    "Executor",
    "Facet",
    "Fleet",
    "FleetError",
    "FleetWarning",
    "IdConflict",
    "Job",
    "JobCancelled",
    "JobExpired",
    "JobInfo",
    "JobNotFound",
    "KeyInfo",
    "LeaseLost",
    "NewerFormat",
    "NoSlot",
    "OverLimit",
    "Page",
    "PayloadTooLarge",
    "Profile",
    "ProfileMetrics",
    "Progress",
    "QueueFull",
    "Quota",
    "ResultNotKept",
    "ResultTimeout",
    "Retry",
    "Scaling",
    "ScheduleInfo",
    "ScriptError",
    "Search",
    "Slot",
    "Snooze",
    "StaleMetrics",
    "State",
    "Step",
    "StepInfo",
    "Stopped",
    "Stream",
    "StreamBroken",
    "StreamNotRead",
    "Submission",
    "SubmitError",
    "Task",
    "TaskFailed",
    "TaskTimeout",
    "Throttled",
    "Unavailable",
    "UnknownFacet",
    "UnknownProfile",
    "UnsafeServer",
    "Window",
    "WindowConflict",
    "WindowTask",
    "Worker",
    "WorkerInfo",
    "aio",
    "as_completed",
    "current_job",
    "gather",
    "group",
    "progress",
    "receipts",
]

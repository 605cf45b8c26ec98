"""What a supervisor and its child send each other, in the frames of frames.py.

The supervisor sends one packed Setup, and then instructions. The child sends reports: some about its start, and then
one for each instruction that it carries out, other than the notices. Both are plain tuples, because every job pays for
building and packing them, and they arrive as lists.
"""

import signal
from typing import Any, Final, NamedTuple, TypedDict

import msgpack


class Setup(TypedDict):
    # Where the child imports the app from, and the other modules that declare its tasks. If `app` is empty, the
    # child is a fork that has it already.
    app: str
    modules: list[str]
    url: str
    profile: str
    # The profile's executor, or ERROR_HOOKS or IMPORT_ONLY.
    executor: str
    # File descriptors that the child has inherited.
    activity_table: int | None
    permits: int | None
    log_level: str | None
    log_format: str


# Children that run no jobs. The first runs on_error hooks, and the second only reports the code that it finds.
ERROR_HOOKS = "on_error"
IMPORT_ONLY = "import"

# kind, token, job id, task, attempt, payload, failures so far, whether it has a checkpoint, monotonic deadline,
# its weight and cost as in fleet/model/resources.py
Instruction = tuple[int, bytes, bytes, bytes, int, bytes, int, bool, float | None, bytes]
# kind, token, call time in µs, body, whether the job left a program running, the permit of the job that follows it or 0
Report = tuple[int, bytes, int, bytes, bool, int]

# Positions in both,
KIND: Final = 0
TOKEN: Final = 1
# in an instruction,
ID: Final = 2
TASK: Final = 3
PAYLOAD: Final = 5
HAS_CHECKPOINT: Final = 7
RESOURCES: Final = 9
# and in a report.
CALL_US: Final = 2
BODY: Final = 3
LEFT_RUNNING: Final = 4
PERMIT: Final = 5

# The kinds of instruction.
RUN = 0
PING = 1
ON_ERROR = 2
# The rest are notices.
CANCEL = 3  # the payload is the reason
STOPPING = 4  # the worker is stopping
RESERVE = 5  # sent as this kind, the first job's permit, the monotonic time to start by, and a list of RUN instructions
FORGET = 6  # sent as this kind, and a list of permits that were taken back

# The kinds of report. Those up to STOPPED end an attempt.
SUCCEEDED = 0  # the body is the value, or empty if that is not kept
FAILED = 1  # the body is a Failure
CONTINUED = 2  # the task returned a flow, which is the body
SNOOZED = 3  # the body is the seconds to wait, and after a space a Throttle, if there is one
MEASURED = 4  # it did not run, as it was queued without its weight or cost; the body is its resources
STOPPED = 5  # it was told to stop, so whatever it returned or raised does not count
REFUSED = 6  # the code cannot take the job's arguments; the body is an ErrorInfo
UNKNOWN = 7  # the code on disk has changed, and lacks this task
READY = 8
BROKEN = 9  # the child cannot start; the body says why
PROGRESS = 10
PONG = 11
CLEARED = 12  # the programs that a job left running have ended
STEP = 13  # the body says what the child is doing to get ready
NO_THREAD = 14  # the job did not begin, as no thread could start; the body is how many the child has for jobs
CLOSED = 15  # never sent: it stands for the end of the stream
CODE = 16  # the body says what code the child has loaded; see code_versions.py
TRACEBACK = 17  # comes before BROKEN, if the user's code raised
# No child sends these two, which batch_calls.py gives to the jobs of a call.
SPLIT = 18  # it goes back, to be in a batch of at most as many jobs as the body says
MEASURED_IN_BATCH = 19  # as MEASURED, but the start of the slot is not this job's to give back


class Failure(NamedTuple):
    error: bytes  # an ErrorInfo
    may_retry: bool
    retry_after: float | None
    # Whether it counts against the circuit breaker.
    fault: bool
    # The exception, for on_error.
    copy: bytes
    throttle: bytes = b""  # a Throttle, if the error came in a group with a Throttled


# Has a child that runs one job at a time look at its channel; see child/stop_signal.py. A process that has no handler
# for this signal ignores it, and apps seldom have a use for it.
STOP_SIGNAL = signal.SIGURG


def instruction(kind: int, token: bytes = b"", task: bytes = b"", payload: bytes = b"") -> Instruction:
    return kind, token, b"", task, 0, payload, 0, False, None, b""


def report(kind: int, token: bytes = b"", body: bytes = b"") -> Report:
    return kind, token, 0, body, False, 0


def pack(message: Any) -> bytes:
    return msgpack.packb(message, unicode_errors="surrogateescape")


def unpack(data: bytes) -> Any:
    return msgpack.unpackb(data, unicode_errors="surrogateescape")

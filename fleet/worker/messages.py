"""What a supervisor and its child say to each other, as a stream of MessagePack values.

The supervisor sends one Setup, and then an Order for each job. The child sends a Report for its start,
and then one for each job.
"""

from typing import Any, TypedDict

import msgpack


class Setup(TypedDict):
    app: str
    url: str
    profile: str
    executor: str
    log_level: str
    log_format: str


# token, job id, task, attempt, payload
Order = tuple[bytes, bytes, bytes, int, bytes]

# kind, token, call time in µs, body, whether the job left a program running
Report = tuple[int, bytes, int, bytes, bool]

READY = 0
BROKEN = 1  # the child cannot start; the body says why
SUCCEEDED = 2  # the body is the value, or empty if that is not kept
FAILED = 3  # the body is an ErrorInfo
UNKNOWN = 4  # the code on disk has changed, and lacks this task

READ_SIZE = 256 * 1024


def reader() -> "msgpack.Unpacker":
    return msgpack.Unpacker(
        use_list=False, max_buffer_size=0, read_size=16 * 1024, unicode_errors="surrogateescape"
    )


def pack(message: Any) -> bytes:
    return msgpack.packb(message, unicode_errors="surrogateescape")

"""Lets other threads of a child find the jobs that cannot end while its event loop is blocked."""

import asyncio
from collections.abc import Callable, Iterable
from typing import NamedTuple


class HeldJob(NamedTuple):
    profile: str
    short_id: bytes
    token: bytes


# For a loop that starts and reports all of a child's jobs: lists those that were sent to the child, and are unreported.
held_jobs: dict[asyncio.AbstractEventLoop, Callable[[], Iterable[HeldJob]]] = {}

"""The CPUs, threads and file descriptors that this host lets a worker use."""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import errno
import functools
import math
import os
import resource
import threading
from collections.abc import Callable, Coroutine, Iterator
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")

# Children must not use up the file descriptors: to renew its leases, the supervisor may have to open a connection.
_SPARE_DESCRIPTORS = 16


def check_descriptors() -> None:
    """Raises OSError if this process has too few file descriptors left for another child."""
    import psutil

    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if 0 <= limit < psutil.Process().num_fds() + _SPARE_DESCRIPTORS:
        raise OSError(errno.EMFILE, f"Too many open files for another child; `ulimit -n` is {limit}")


def start_thread(target: Callable[[], object], name: str) -> bool:
    """Starts a daemon thread, and says whether the host allowed it."""
    try:
        threading.Thread(target=target, name=name, daemon=True).start()
    except RuntimeError:
        return False
    return True


def cpu_count(root: Path = Path("/")) -> int:
    """The CPUs that this process may run on, or fewer if a container's quota allows only fewer."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cpus, *map(math.ceil, _cpu_quotas(root))])


def _cpu_quotas(root: Path) -> Iterator[float]:
    """Those of this process's cgroup and of the groups above it, in either version of cgroups."""
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for _, controllers, path in (line.split(":", 2) for line in memberships):
        if not controllers:
            mount, names = root / "sys/fs/cgroup", ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount, names = root / "sys/fs/cgroup/cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        group = Path(path.lstrip("/"))
        for folder in (group, *group.parents):
            with contextlib.suppress(OSError):
                quota, period = " ".join((mount / folder / name).read_text() for name in names).split()
                if quota.isdigit():
                    yield int(quota) / int(period)


@functools.cache
def reuse_large_buffers() -> None:
    """Keeps glibc from returning each large buffer to the kernel, whose fresh pages cost more than all other copying.

    It raises its thresholds once it has freed a block of this size, and then keeps up to twice as much for reuse.
    That must hold the three or four copies of a payload that one job makes. It ignores a block of 32 MiB or more.
    A second such block would stay in memory.
    """
    bytes(31 * 1024 * 1024)


def loop_is_running() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def off_the_loop(function: Callable[[], T]) -> T:
    """Calls a function that runs an event loop: on another thread, if this one runs a loop already."""
    if not loop_is_running():
        return function()
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        return thread.submit(contextvars.copy_context().run, function).result()


def wait_for_future(future: "concurrent.futures.Future[T]", timeout: float | None) -> bool:
    """False at the timeout. An interrupt in `future.result()` can leave the future locked, and one here cannot."""
    if future.done():
        return True
    done = threading.Lock()
    done.acquire()
    future.add_done_callback(lambda _: done.release())
    return done.acquire(timeout=-1 if timeout is None else max(0, timeout))


def run_service(main: Coroutine[Any, Any, T]) -> T:
    """Runs Fleet's own loops on asyncio's, whatever policy the app has set. They count on its clock and its timers."""
    with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
        return runner.run(main)

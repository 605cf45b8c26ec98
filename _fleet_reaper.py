"""The reaper: the parent of every child process. It forks the child, and sees to it that nothing outlives it.

A child cannot be trusted to notice that its supervisor has died, because a task may hold its GIL for ever. The reaper
runs no user code. When the child ends, or the supervisor closes the lifeline (a socket between the two), the reaper
kills the child and all that it started, and only then exits. So its exit proves that the child's slots are free.

There is one reaper for each child, so it must be small and start fast. That is why this module is outside the `fleet`
package, and imports nothing from it.
"""

import contextlib
import os
import select
import signal
import sys
import time
from collections.abc import Callable, Iterable

# Importing `typing` would slow the start of every child.
TYPE_CHECKING = False
if TYPE_CHECKING:
    import psutil

# Every process of a child inherits this variable. It names a folder that belongs to that child alone. The name
# identifies the child's processes, and the folder holds their lease files; see fleet/executor/lease_files.py.
FOLDER_VARIABLE = "FLEET_CHILD"
# The child writes its process id on the lifeline. At the end, the reaper adds this and the child's exit code.
EXIT_CODE_PREFIX = b"status="

_FOLDER_PREFIX = "fleet-child-"
_RESOURCE_TRACKER_SECONDS = 2.0
# A process that cannot be signalled might start new ones for ever.
_MOST_SEARCHES = 8

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36

# The reapers that this process has started for jobs. Those jobs have leases of their own, so a reaper never counts as
# a program that a job in this process has left running.
job_reapers: set[int] = set()
os.register_at_fork(after_in_child=job_reapers.clear)


def new_child_folder() -> str:
    """Only names it. If a job starts a child, that child's folder lies inside the folder of the job's own child."""
    above = os.environ.get(FOLDER_VARIABLE) or os.path.abspath(os.environ.get("TMPDIR") or "/tmp")
    return os.path.join(above, _FOLDER_PREFIX + os.urandom(12).hex())


def is_resource_tracker(process: "psutil.Process") -> bool:
    """Whether it is the resource tracker of multiprocessing or of joblib."""
    return any(".resource_tracker import main" in word for word in process.cmdline())


def kill_together(find: "Callable[[], Iterable[psutil.Process]]", since: float | None = None) -> bool:
    """Kills the processes that `find` lists, and returns whether there were any.

    All are frozen before any is killed. Otherwise a program that reads from a killed one would take the end of its
    input for the real end, and commit half its work. For a while after `since`, a resource tracker is spared, so that
    it can free the others' shared memory and then exit.
    """
    import psutil

    spares_trackers = since is not None and time.monotonic() < since + _RESOURCE_TRACKER_SECONDS
    found: set[psutil.Process] = set()
    frozen: list[psutil.Process] = []
    for _ in range(_MOST_SEARCHES):
        if not (new := [process for process in find() if process not in found]):
            break
        found.update(new)
        for process in new:
            with contextlib.suppress(psutil.Error):
                # A spared tracker is never frozen here: it would stay so if this process died before waking it.
                if spares_trackers and is_resource_tracker(process):
                    process.resume()
                else:
                    process.suspend()
                    frozen.append(process)
    # Parents go last, since the system wakes a frozen group that has lost its parent.
    for process in reversed(frozen):
        with contextlib.suppress(psutil.Error):
            process.kill()
    return bool(found)


def fork_child(lifeline: int, supervisor: int, *, own_group: bool = True) -> None:
    """Forks, and returns only in the new process, which is the child. This process becomes its reaper."""
    # Service managers signal every process at once. Only the supervisor should act on that. A handler,
    # unlike SIG_IGN, is not passed on to the programs that tasks start.
    signal.set_wakeup_fd(-1)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: None)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    # Descendants that detach become this process's children, so that it can still find them.
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    child = os.fork()
    if child == 0:
        if own_group:
            os.setpgid(0, 0)
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        try:
            os.write(lifeline, b"%d " % os.getpid())
        except OSError:  # the supervisor has died already
            os._exit(0)
        os.close(lifeline)
        return
    if not own_group:
        # The terminal's signals reach this process too, and it must outlast the child.
        for number in (signal.SIGHUP, signal.SIGQUIT):
            signal.signal(number, signal.SIG_IGN)
    status = _kill_all(child, _watch(child, lifeline, supervisor))
    try:
        os.write(lifeline, b"%s%d" % (EXIT_CODE_PREFIX, os.waitstatus_to_exitcode(status)))
    except OSError:
        _remove_child_folder()
    os._exit(0)


def exec_program(argv: list[str]) -> None:
    """Replaces the child with another program, and fails as a shell would."""
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(argv[0], argv)
    except OSError as error:
        sys.stderr.write(f"Error: cannot run {argv[0]!r}: {error.strerror}\n")
        os._exit(127 if isinstance(error, FileNotFoundError) else 126)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


def _watch(child: int, lifeline: int, supervisor: int) -> int | None:
    """Waits until the child has ended, and returns its status. Returns None if it is to be killed instead."""
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    events = select.poll()
    events.register(lifeline, select.POLLIN)
    events.register(woken, select.POLLIN)
    # A fork of the supervisor can hold the lifeline open after the supervisor has died, so the reaper also checks who
    # its parent is. Linux signals that death. Elsewhere it checks every second.
    _prctl(_PR_SET_PDEATHSIG, signal.SIGCHLD)
    while (status := _reap(child)) is None and os.getppid() == supervisor:
        ready = dict(events.poll(None if sys.platform == "linux" else 1000))
        if lifeline in ready:
            break
        if woken in ready:
            os.read(woken, 4096)
    return status


def _reap(child: int) -> int | None:
    """Collects the processes that have ended, and returns the child's status if it was among them."""
    child_status = None
    with contextlib.suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == child:
                child_status = ended[1]
    return child_status


def _kill_all(child: int, status: int | None) -> int:
    # This stops the work at once. Finding the programs that have left the group takes some milliseconds.
    with contextlib.suppress(OSError):
        os.killpg(child, signal.SIGSTOP)
    pause, since = 0.0005, time.monotonic()
    with contextlib.suppress(ChildProcessError):
        while True:
            ended, its_status = os.waitpid(-1, os.WNOHANG)
            if ended == child:
                status = its_status
            elif not ended:
                kill_together(_descendants, since)
                time.sleep(pause := min(pause * 2, 0.1))
    assert status is not None
    # Only Linux lets the reaper adopt orphans. Elsewhere their process group is the only way to find them.
    with contextlib.suppress(OSError):
        os.killpg(child, signal.SIGKILL)
    return status


def _descendants() -> "list[psutil.Process]":
    import psutil

    return psutil.Process().children(recursive=True)


def _remove_child_folder() -> None:
    """For when the supervisor has died. If it was itself a job, that job's supervisor still needs the lease files."""
    folder = os.environ[FOLDER_VARIABLE]
    if os.path.isdir(folder) and not os.path.basename(os.path.dirname(folder)).startswith(_FOLDER_PREFIX):
        import shutil

        shutil.rmtree(folder, ignore_errors=True)

"""The first process of every child. It forks the runner, and sees to it that nothing outlives it.

A runner cannot be trusted to notice that its supervisor has died: a task may hold its GIL for ever.
The keeper runs no user code. When the runner ends, or the supervisor's lifeline closes, it kills the
runner and all that the runner started, and only then exits. So its exit means that the slots are free.

It is run as a script, and imports little, since there is one for each child.
"""

import contextlib
import importlib
import json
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

# Every process of a child inherits this variable. Its value is a path of that child's own; see nested.py.
MARK = "FLEET_CHILD"
_FOLDER_PREFIX = "fleet-child-"
_TRACKER_SECONDS = 2.0
# A process that cannot be signalled might start new ones for ever.
_MOST_SEARCHES = 8

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


def new_mark() -> str:
    """That of a child which a job starts is a path below that of the job's own child."""
    above = os.environ.get(MARK) or os.path.abspath(os.environ.get("TMPDIR") or "/tmp")
    return os.path.join(above, _FOLDER_PREFIX + os.urandom(12).hex())


def is_tracker(process: "psutil.Process") -> bool:
    """Whether it is the resource tracker of multiprocessing or of joblib."""
    return any(".resource_tracker import main" in word for word in process.cmdline())


def kill_together(find: "Callable[[], Iterable[psutil.Process]]", since: float | None = None) -> bool:
    """Kills the processes that `find` lists, and returns whether there were any.

    All are frozen before one is killed. A program whose input ended with its writer would commit half its work.
    For a while after `since`, a resource tracker is spared: it frees the others' shared memory, and then exits.
    """
    import psutil

    spares_trackers = since is not None and time.monotonic() < since + _TRACKER_SECONDS
    found: set[psutil.Process] = set()
    frozen: list[psutil.Process] = []
    for _ in range(_MOST_SEARCHES):
        if not (new := [process for process in find() if process not in found]):
            break
        found.update(new)
        for process in new:
            with contextlib.suppress(psutil.Error):
                # A tracker is never frozen here, or it would stay so if this process died before it woke it.
                if spares_trackers and is_tracker(process):
                    process.resume()
                else:
                    process.suspend()
                    frozen.append(process)
    # Parents go last, since the system wakes a frozen group that has lost its parent.
    for process in reversed(frozen):
        with contextlib.suppress(psutil.Error):
            process.kill()
    return bool(found)


def _reap(runner: int) -> int | None:
    """Collects the children that have ended, and returns the runner's status if it was one."""
    runner_status = None
    with contextlib.suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == runner:
                runner_status = ended[1]
    return runner_status


def _watch(runner: int, lifeline: int, supervisor: int) -> int | None:
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    events = select.poll()
    events.register(lifeline, select.POLLIN)
    events.register(woken, select.POLLIN)
    # A fork of the supervisor can hold the lifeline open, so its parent is checked too: on Linux when
    # that has died, and elsewhere every second.
    _prctl(_PR_SET_PDEATHSIG, signal.SIGCHLD)
    while (status := _reap(runner)) is None and os.getppid() == supervisor:
        ready = dict(events.poll(None if sys.platform == "linux" else 1000))
        if lifeline in ready:
            break
        if woken in ready:
            os.read(woken, 4096)
    return status


def _descendants() -> "list[psutil.Process]":
    import psutil

    return psutil.Process().children(recursive=True)


def _kill_all(runner: int, status: int | None) -> int:
    # This stops the work at once. Finding the programs that have left the group takes some milliseconds.
    with contextlib.suppress(OSError):
        os.killpg(runner, signal.SIGSTOP)
    pause, since = 0.0005, time.monotonic()
    with contextlib.suppress(ChildProcessError):
        while True:
            ended, its_status = os.waitpid(-1, os.WNOHANG)
            if ended == runner:
                status = its_status
            elif not ended:
                kill_together(_descendants, since)
                time.sleep(pause := min(pause * 2, 0.1))
    assert status is not None
    # Only Linux lets the keeper adopt programs. Elsewhere their group is all that there is to go by.
    with contextlib.suppress(OSError):
        os.killpg(runner, signal.SIGKILL)
    return status


def _remove_notes() -> None:
    """For when the supervisor has died. If that was a job, its own supervisor still needs them."""
    mark = os.environ[MARK]
    if os.path.isdir(mark) and not os.path.basename(os.path.dirname(mark)).startswith(_FOLDER_PREFIX):
        import shutil

        shutil.rmtree(mark, ignore_errors=True)


def keep(lifeline: int, supervisor: int, run: Callable[[], object], *, own_group: bool = True) -> None:
    """Forks the runner, in which it calls `run` and returns. In the keeper it never returns."""
    # Service managers signal every process at once. Only the supervisor should act on that. A handler,
    # unlike SIG_IGN, is not passed on to the programs that tasks start.
    signal.set_wakeup_fd(-1)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: None)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    # Descendants that detach become this process's children, so that it can still find them.
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    runner = os.fork()
    if runner == 0:
        if own_group:
            os.setpgid(0, 0)
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        try:
            os.write(lifeline, b"%d " % os.getpid())
        except OSError:  # the supervisor has died already
            os._exit(0)
        os.close(lifeline)
        run()
        return
    if not own_group:
        # The terminal's signals reach this process too, and it must outlast the runner.
        for number in (signal.SIGHUP, signal.SIGQUIT):
            signal.signal(number, signal.SIG_IGN)
    status = _kill_all(runner, _watch(runner, lifeline, supervisor))
    try:
        os.write(lifeline, b"status=%d" % os.waitstatus_to_exitcode(status))
    except OSError:
        _remove_notes()
    os._exit(0)


def run_jobs(channel: int, app: object = None) -> None:
    # The runner stands above everything else, as it loads the user's app. Only a new process calls this.
    importlib.import_module("fleet.executor.child.main").main(channel, app)


def _run_program(argv: list[str]) -> None:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(argv[0], argv)
    except OSError as error:
        sys.stderr.write(f"Error: cannot run {argv[0]!r}: {error.strerror}\n")
        os._exit(127 if isinstance(error, FileNotFoundError) else 126)


def main() -> None:
    lifeline, supervisor, mode, *rest = sys.argv[1:]
    sys.path[:] = json.loads(os.environ.pop("FLEET_CHILD_PATH"))
    if mode == "jobs":
        keep(int(lifeline), int(supervisor), lambda: run_jobs(int(rest[0])))
    else:
        # A program may need the terminal, which only the foreground group can read.
        keep(int(lifeline), int(supervisor), lambda: _run_program(rest), own_group=False)


if __name__ == "__main__":
    main()

"""Where Fleet's processes start: the two commands and, run as a script, each reaper with its child.

It is outside the package, so that it runs before any of the package's imports.
"""

import atexit
import gc
import os
import signal
import sys

_OBJECTS_BETWEEN_COLLECTIONS = 100_000


def _exit_on_sigterm(code: int) -> None:
    """A container's first process gets no signal that it has no handler for. A command may replace this one later."""
    if os.getpid() == 1:
        # Not SystemExit, which the import that it interrupts could catch.
        signal.signal(signal.SIGTERM, lambda *_: os._exit(code))


def fleet() -> None:
    _exit_on_sigterm(128 + signal.SIGTERM)
    # Most commands spend their time importing, which makes no garbage. Looking for it would cost them a fifth more.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    from fleet.cli.main import main

    main()


def worker() -> None:
    # A worker that holds no job yet has stopped in good order.
    _exit_on_sigterm(0)
    # Fleet's imports make no garbage, so looking for it would only slow the start. The app's own may make some.
    gc.disable()
    from fleet.cli.worker import main

    gc.freeze()
    gc.enable()
    main()


def reaper() -> None:
    """Takes the lifeline and the supervisor's id, and then `jobs CHANNEL PROFILE` or `program ARGV...`."""
    import json

    lifeline, supervisor, mode, *rest = sys.argv[1:]
    # The child must find the same Fleet and the same app as its supervisor.
    sys.path[:] = json.loads(os.environ.pop("FLEET_CHILD_PATH"))
    import _fleet_reaper

    # A program may need the terminal, which only the foreground process group can read.
    _fleet_reaper.fork_child(int(lifeline), int(supervisor), own_group=mode == "jobs")
    # Only the child gets here, so the reaper never imports the package.
    if mode == "jobs":
        if "FLEET_WRITTEN_FILES" in os.environ:
            from fleet.util.written_files import start_noting

            start_noting()
        gc.disable()
        from fleet.executor.child.main import main

        gc.enable()
        main(int(rest[0]), None)
    else:
        _fleet_reaper.exec_program(rest)


if __name__ == "__main__":
    reaper()

"""`fleet demo`."""

import contextlib
import io
import os
import sys
from pathlib import Path

import click

from fleet.cli.parsing import FleetCommand


@click.command(cls=FleetCommand)
@click.argument("folder", required=False)
@click.option("--serve", is_flag=True, help="Keep running, with the web console and the autoscaler, until Ctrl-C.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    help="With --serve: the console's port.  [default: 8765, or any that is free]",
)
def demo(folder: str | None, serve: bool, port: int | None) -> None:
    """Watch a small fleet work, and survive a killed worker.

    Starts a private Redis and three workers, which compress and checksum the files in FOLDER, by
    default Python's standard library. FOLDER is only read, and nothing is left behind.
    """
    # Rich and psutil are slow to import, and other commands should not wait for them.
    from fleet.demo.run import run_demo
    from fleet.demo.sandbox import DemoError, Interrupted
    from fleet.demo.screen import choose_screen
    from fleet.demo.serve import serve_demo

    if folder == "":
        raise click.UsageError("FOLDER is empty; leave it out to use Python's standard library")
    if port is not None and not serve:
        raise click.UsageError("--port goes with --serve")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    screen, path = choose_screen(), None if folder is None else Path(folder)
    try:
        if serve:
            serve_demo(path, port, screen)
        checks = run_demo(path, screen)
    except Interrupted as stop:
        with contextlib.suppress(OSError):  # the terminal may be gone
            os.write(sys.stderr.fileno(), b"\nStopped, and cleaned up.\n")
        sys.exit(128 + stop.number)
    except BrokenPipeError:
        raise  # click ends quietly
    except OSError as error:
        raise DemoError(f"the demo cannot go on: {error}") from None
    screen.show_checks(checks)
    if failed := [check.name for check in checks if not check.passed]:
        raise DemoError(f"checks failed: {', '.join(failed)}")
    screen.say("Done", "every check passed; the server, workers and temporary files are gone", "good")

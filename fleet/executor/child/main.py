"""The process that imports the user's app and runs its jobs."""

import contextlib
import importlib
import inspect
import io
import os
import signal
import sys
import warnings
from collections.abc import Callable
from functools import partial

from fleet.errors import FleetError, FleetWarning
from fleet.executor import messages
from fleet.executor.activity_table import ActivityTable
from fleet.executor.attempts import Attempts, Programs
from fleet.executor.callbacks import call_safely
from fleet.executor.child import job_programs
from fleet.executor.child.cancelling import CancellableAttempts
from fleet.executor.child.channel import Channel
from fleet.executor.child.greenlets import check_threads
from fleet.executor.child.modes import error_hooks, event_loop, serial, threads, user_executor
from fleet.executor.child.shared_memory import track_only_created
from fleet.executor.child.stamps import LoadedCode
from fleet.executor.code_versions import Code
from fleet.inline.app_spec import child_hooks, hook_key
from fleet.model import current
from fleet.model.definitions import App, ProfileDef
from fleet.model.records import ErrorInfo
from fleet.util import log_setup
from fleet.worker import loading

# This process's, for the calls that a user's executor makes.
_attempts: Attempts | None = None


def _default_signals() -> None:
    """For processes that a task forks: multiprocessing ends its own with SIGTERM."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)


def main(descriptor: int, app: App | None) -> None:
    os.register_at_fork(after_in_child=_default_signals)
    loading.in_child = True
    job_programs.pass_folder_variable_on()
    track_only_created()
    current.running.set(None)
    # A child may be killed at any time, and what its tasks printed should not die with it.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    channel = Channel(descriptor)
    with contextlib.suppress(BrokenPipeError, ConnectionResetError):
        while (received := channel.receive()) == []:
            pass
        if received:
            _serve(channel, received[0], app)


def _load(setup: messages.Setup, app: App | None) -> App:
    warnings.simplefilter("ignore", FleetWarning)  # the supervisor has logged them
    app = app or loading.load_app(setup["app"])
    for module in setup["modules"]:
        importlib.import_module(module)
    app.backend.point_at(setup["url"])
    if setup["log_level"]:
        log_setup.set_up_child(setup["log_level"], setup["log_format"])
    return app


def _serve(channel: Channel, setup: messages.Setup, app: App | None) -> None:
    global _attempts

    def say(kind: int, text: str = "") -> None:
        channel.send(messages.report(kind, body=text.encode(errors="backslashreplace")))

    def send_code(code: Code) -> None:
        if not channel.forked:
            channel.send(messages.report(messages.CODE, body=code.to_bytes()))

    def ready() -> None:
        loaded.report(send_code)
        say(messages.READY)

    loaded, runs_jobs = LoadedCode(), setup["executor"] not in ("on_error", "import")
    try:
        say(messages.STEP, "importing the app")
        forked, app = app is not None, _load(setup, app)
        profile = app.registry.profiles[setup["profile"]]
        loaded.note_app(app.registry, forked=forked)
        attempts = _attempts = CancellableAttempts(profile, Programs(), partial(_progress, app, profile, channel))
        for hook in profile.start_hooks if runs_jobs else ():
            say(messages.STEP, f"running on_child_start hook {getattr(hook, '__name__', type(hook).__name__)}")
            child_hooks.add(hook_key(hook))
            _run_hook(hook, attempts)
        check_threads(profile)
    except BaseException as error:
        info = ErrorInfo.of(error)
        say(messages.TRACEBACK, info.traceback)
        say(messages.BROKEN, info.message if isinstance(error, FleetError) else f"{info.type}: {info.message}")
        return
    say(messages.STEP, "starting its executor")
    try:
        _run_orders(channel, setup, profile, attempts, ready)
    except threads.NoThread as error:
        say(messages.BROKEN, str(error))
    current.running.set(None)
    for hook in profile.stop_hooks if runs_jobs else ():
        call_safely("on_child_stop", _run_hook, hook, attempts)


def _run_orders(
    channel: Channel,
    setup: messages.Setup,
    profile: ProfileDef,
    attempts: CancellableAttempts,
    ready: Callable[[], None],
) -> None:
    executor = setup["executor"]
    if executor == "process":
        attempts.programs = job_programs.ExclusivePrograms()
    else:
        attempts.programs = job_programs.SharedPrograms(
            lambda token: channel.send(messages.report(messages.CLEARED, token))
        )
    activity_table = None if setup["activity_table"] is None else ActivityTable(setup["activity_table"])
    if executor == "import":
        ready()
    elif executor == "on_error":
        error_hooks.serve(channel, profile.tasks, ready)
    elif executor == "process":
        serial.serve(channel, attempts, setup["tickets"], ready)
    elif executor == "thread":
        threads.serve(channel, attempts, activity_table, ready)
    elif executor == "async":
        has_plain = not all(task.is_async for task in profile.tasks.values())
        event_loop.serve(channel, attempts, activity_table, ready, has_plain_tasks=has_plain)
    elif own := profile.own_executor:
        user_executor.serve(channel, attempts, own, partial(_run_anywhere, setup), ready)


def _run_hook(hook: Callable[[], object], attempts: CancellableAttempts) -> None:
    if inspect.iscoroutine(result := attempts.context.run(hook)):
        attempts.loop.run_until_complete(attempts.loop.create_task(result, context=attempts.context))


def _progress(
    app: App, profile: ProfileDef, channel: Channel | None, short_id: bytes, token: bytes, mark: bytes
) -> None:
    with contextlib.suppress(OSError, FleetError):
        if channel and not channel.forked:
            channel.send(messages.report(messages.PROGRESS, token, mark))
        else:
            app.backend.report_progress(profile.name, short_id, token, mark)


def _run_anywhere(setup: messages.Setup, instruction: messages.Instruction) -> messages.Report:
    """Also in a process of the user's pool, which may not have the app yet."""
    global _attempts
    if _attempts is None:
        app = _load(setup, None)
        profile = app.registry.profiles[setup["profile"]]
        _attempts = Attempts(profile, job_programs.SharedPrograms(), partial(_progress, app, profile, None))
    return _attempts.run(instruction)

"""The `fleet-worker` command."""

import asyncio
import contextlib
import gc
import logging
import signal
import sys
import time
import warnings
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType

import click

from fleet.api.app import Fleet
from fleet.cli.parsing import DURATION, SETTINGS, SIZE, FleetCommand, log_format_option
from fleet.errors import ConfigError, FleetWarning
from fleet.executor.child.greenlets import check_threads
from fleet.executor.child_process import AppSpec
from fleet.executor.loading import load_app
from fleet.executor.pool_lifecycle import DEFAULT_GRACE, DEFAULT_MAX_IDLE, ChildLimits
from fleet.model import job_options
from fleet.model.definitions import ProfileDef
from fleet.util import checks, gpu_devices, log_setup
from fleet.util.checks import show_duration
from fleet.util.host import run_service
from fleet.util.log_events import event, log
from fleet.worker import options
from fleet.worker.autoscaled_supervisor import AutoscaledSupervisor, ControlInbox
from fleet.worker.ready_file import ReadyFile
from fleet.worker.supervisor import Supervisor

_DEVELOPING_GRACE = 1.0


class _WorkerCommand(FleetCommand):
    other_queues_words = MappingProxyType(
        {"-A": "MODULE:APP, as in tasks:app", "-Q": "-p", "-c": "--slots", "--concurrency": "--slots"}
    )


@click.command(cls=_WorkerCommand, context_settings=SETTINGS)
@click.argument("spec", metavar="MODULE:APP")
@click.option("--profile", "-p", "names", multiple=True, metavar="NAME", help="Serve only this profile. Repeatable.")
@click.option(
    "--slots",
    type=click.IntRange(min=1),
    help="How many jobs of each profile this worker runs at once.  [default: the budget, but for processes no more than"
    " the CPUs or what fits on the GPUs, and for threads or async no more than 32 unless the budget is adaptive]",
)
@click.option(
    "--gpus",
    metavar="DEVICES",
    help="The devices for profiles with gpus=, as in 0,1.  [default: CUDA_VISIBLE_DEVICES, or else all]",
)
@click.option(
    "--ready-file",
    type=click.Path(dir_okay=False, path_type=Path),
    help="For a readiness probe: this file exists while the worker reaches Redis and its warm children have loaded.",
)
@click.option("--domain", metavar="NAME", help="Take only the jobs that are sent to this domain.")
@click.option("--max-jobs-per-child", type=click.IntRange(min=1), help="Replace a child process after this many jobs.")
@click.option("--max-memory-per-child", type=SIZE, help="Replace a child that uses more memory after a job, as in 2GB.")
@click.option(
    "--max-idle-per-child",
    type=DURATION,
    default=show_duration(DEFAULT_MAX_IDLE),
    show_default=True,
    help="Stop a child that has been idle this long. Each profile keeps its warm children, or else its last one.",
)
@click.option("--burst", is_flag=True, help="Exit once the queue is empty and this worker's jobs have ended.")
@click.option(
    "--grace",
    type=DURATION,
    help="How long running jobs get to finish after SIGTERM or Ctrl-C.  [default: 25s, or 1s with --reload or --debug]",
)
@click.option("--reload", is_flag=True, help="For development: restart when a Python file is edited.")
@click.option("--reload-include", multiple=True, metavar="GLOB", help="Also restart for these files. Repeatable.")
@click.option("--reload-exclude", multiple=True, metavar="GLOB", help="Ignore these files or folders. Repeatable.")
@click.option(
    "--debug",
    is_flag=True,
    help="For development: run jobs one at a time in this process, with no timeouts, so that breakpoint() works.",
)
@click.option(
    "--poll-interval",
    type=DURATION,
    default="1s",
    envvar="FLEET_POLL_INTERVAL",
    show_default=True,
    show_envvar=True,
    help="How often to look for work, in case a notification from Redis was missed.",
)
@click.option("--url", metavar="URL", help="Redis URL, in place of the app's.")
@click.option(
    "--log-level",
    type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
    help="Successes are logged at debug.  [default: the app's level for the fleet logger, or info]",
)
@log_format_option
@click.option("--control-channel", type=int, hidden=True, help="The descriptor of a socket to its parent.")
@click.version_option(package_name="fleet-worker")
def main(
    spec: str,
    names: tuple[str, ...],
    slots: int | None,
    gpus: str | None,
    ready_file: Path | None,
    domain: str | None,
    max_jobs_per_child: int | None,
    max_memory_per_child: int | None,
    max_idle_per_child: float,
    burst: bool,
    grace: float | None,
    reload: bool,
    reload_include: tuple[str, ...],
    reload_exclude: tuple[str, ...],
    debug: bool,
    poll_interval: float,
    url: str | None,
    log_level: str | None,
    log_format: str,
    control_channel: int | None,
) -> None:
    """Run the jobs of an app, such as tasks:app. The current folder is importable."""
    idle = options.max_idle("--max-idle-per-child", max_idle_per_child)
    limits = ChildLimits(max_jobs_per_child, max_memory_per_child, idle)
    worker_options = options.WorkerOptions(read_grace(grace, developing=reload or debug), limits, burst)
    where = job_options.domain("--domain", domain or None)
    if (reload_include or reload_exclude) and not reload:
        raise click.UsageError("--reload-include and --reload-exclude need --reload")
    if reload and burst:
        raise click.UsageError("--reload keeps the worker running, so it does not go with --burst")
    if debug and (ready_file or gpus is not None):
        raise click.UsageError("--debug starts no children, so it does not go with --gpus or --ready-file")
    readiness = ready_file and ReadyFile(ready_file)
    inbox = None if control_channel is None else ControlInbox(control_channel)
    if reload:
        from fleet.worker.file_watcher import FileWatcher, watched
        from fleet.worker.source_files import SourceFiles, source_folders

        if inbox is None:
            log_setup.set_up(log_level, log_format)
            files = SourceFiles(source_folders(spec), reload_include, reload_exclude)
            command = [sys.executable, "-P", "-m", "fleet.cli.worker", *sys.argv[1:]]
            FileWatcher(command, files, worker_options.grace, debug=debug).run()
            return
        click.get_current_context().with_resource(watched(inbox))
    with warnings.catch_warnings(record=True) as caught, inbox.exit_if_closed() if inbox else contextlib.nullcontext():
        warnings.simplefilter("always", FleetWarning)
        interval = options.poll_interval(poll_interval)
        import_began = time.monotonic()
        app = load_app(spec, Fleet)
        import_seconds = time.monotonic() - import_began
    point_at(app, (inbox and inbox.url) or url)
    profiles = chosen(app, spec, names)
    worker_options = replace(worker_options, gpus=read_gpus(app, gpus))
    for profile in profiles:
        check_threads(profile)
    if debug:
        # Tasks log as in a child, and no thread writes into the debugger's prompt later.
        log_setup.set_up_child(log_level or "info", log_format)
        log.setLevel(log_level.upper() if log_level else log.level or logging.INFO)
    else:
        log_setup.set_up(log_level, log_format)
    for warning in caught:
        event(logging.WARNING, "warning", str(warning.message))
    if debug:
        from fleet.worker.debugging import DebugWorker

        DebugWorker(app.backend, profiles, where, worker_options, inbox).serve()
        return

    async def supervise() -> None:
        app_spec = AppSpec(
            app, spec, [], app.backend.url_for_child, log_level or "info", log_format, import_seconds=import_seconds
        )
        supervisor = (
            AutoscaledSupervisor(app.backend, app_spec, worker_options, inbox)
            if inbox
            else Supervisor(app.backend, app_spec, worker_options)
        )
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, supervisor.on_signal)
        try:
            supervisor.announce([supervisor.add(profile, where, slots, interval) for profile in profiles])
        except ConfigError:
            supervisor.stop(0)
            raise
        following = readiness and asyncio.create_task(readiness.follow(lambda: supervisor.ready))
        try:
            await supervisor.run()
        finally:
            if following:
                following.cancel()

    # The supervisor makes a few short-lived objects for each job, and hardly any cycles. At Python's default
    # threshold, the collector would look at every batch of them, and now and then at all that the app has imported.
    gc.freeze()
    gc.set_threshold(10_000)
    run_service(supervise())


def read_grace(given: float | None, *, developing: bool = False) -> float:
    default = _DEVELOPING_GRACE if developing else DEFAULT_GRACE
    return default if given is None else checks.seconds("--grace", given)


def read_gpus(app: Fleet, given: str | None) -> gpu_devices.Devices | None:
    if given is not None and not any(profile.settings.gpus for profile in app.registry.profiles.values()):
        raise ConfigError("--gpus has no effect, since no profile of the app has gpus=")
    return None if given is None else gpu_devices.parse("--gpus", given)


def point_at(app: Fleet, url: str | None) -> None:
    if url is not None:
        app.backend.point_at(url)
    if app.backend.address.in_memory:
        raise ConfigError("memory:// exists in one process only; a worker needs a real Redis")


def chosen(app: Fleet, spec: str, names: tuple[str, ...]) -> list[ProfileDef]:
    wanted = [name.strip() for listed in names for name in listed.split(",") if name.strip()]
    if profiles := list(dict.fromkeys(app.registry.profiles[name] for name in wanted or app.profiles)):
        return profiles
    raise ConfigError(f"{spec} declares no profile; add one with app.profile(name, budget=...)")


if __name__ == "__main__":
    main(prog_name="fleet-worker")

"""`fleet autoscale`."""

import asyncio
import logging
import signal
import sys
from functools import partial

import click

from fleet.api.app import Fleet
from fleet.cli.parsing import FleetCommand
from fleet.model import job_options
from fleet.util import log_setup
from fleet.util.host import run_service
from fleet.util.log_events import event


@click.command(cls=FleetCommand, context_settings={"ignore_unknown_options": True})
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="MODULE:APP [WORKER OPTIONS]")
@click.option("--profile", "-p", "names", multiple=True, metavar="NAME", help="Scale only this profile. Repeatable.")
@click.option("--slots", type=click.IntRange(min=1), help="Jobs at once on each worker.  [default: as fleet-worker]")
@click.option("--domain", metavar="NAME", help="Follow this domain's metrics, and start workers in it.")
@click.option(
    "--max-workers",
    type=click.IntRange(min=1),
    default=16,
    show_default=True,
    help="Worker processes on this host for each profile, with those that drain.",
)
@click.option("--url", metavar="URL", help="Redis URL, in place of the app's.")
def autoscale(
    arguments: tuple[str, ...],
    names: tuple[str, ...],
    slots: int | None,
    domain: str | None,
    max_workers: int,
    url: str | None,
) -> None:
    """Start and drain workers on this host, as the coordinator's metrics ask.

    Needs `fleet coordinator` to run somewhere. Any other option, such as --grace or --log-format, is
    passed on to the workers: see fleet-worker --help.
    """
    # These import redis, and other commands should not wait for it.
    from fleet.autoscaler.autoscaler import Autoscaler
    from fleet.autoscaler.desired_workers import DesiredWorkers
    from fleet.autoscaler.worker_group import WorkerGroup
    from fleet.cli import worker
    from fleet.executor.loading import load_app
    from fleet.worker.worker_process import WorkerProcess

    # A wrong option is an error here and now, and not in each worker at the first burst.
    given = worker.main.make_context("fleet autoscale", list(arguments)).params
    if given["burst"] or given["control_channel"] is not None:
        raise click.UsageError("the autoscaler decides when workers leave, so it takes no --burst or --control-channel")
    if given["reload"] or given["debug"]:
        raise click.UsageError("--reload and --debug are for one worker; run fleet-worker itself")
    grace, where = worker.read_grace(given["grace"]), job_options.domain("--domain", domain or None)
    app = load_app(given["spec"], Fleet)
    worker.point_at(app, url)
    profiles = worker.chosen(app, given["spec"], names)
    log_setup.set_up(given["log_level"], given["log_format"])

    command = [sys.executable, "-P", "-m", "fleet.cli.worker", *arguments]
    command += [f"--slots={slots}"] * bool(slots) + [f"--domain={where}"] * bool(where)
    groups = [
        WorkerGroup(
            profile.name, partial(WorkerProcess, [*command, "-p", profile.name], app.backend.address.url), max_workers
        )
        for profile in profiles
    ]

    async def run() -> None:
        autoscaler = Autoscaler(DesiredWorkers(app.backend, profiles, where), groups, grace)
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, autoscaler.on_signal)
        scaled = ", ".join(profile.name for profile in profiles) + (where and f" in domain {where}")
        message = f"autoscaling {scaled} from {app.backend.address}, up to {max_workers} workers each"
        event(logging.INFO, "autoscaler_started", message)
        await autoscaler.run()

    run_service(run())

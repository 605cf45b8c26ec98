"""`fleet autoscale`."""

import asyncio
import logging
import signal
import sys

import click

from fleet.api.app import Fleet
from fleet.cli.parsing import FleetCommand
from fleet.model import job_options
from fleet.model.definitions import ProfileDef
from fleet.util import gpu_devices, log_setup
from fleet.util.host import run_service
from fleet.util.log_events import event


@click.command(cls=FleetCommand, context_settings={"ignore_unknown_options": True})
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="MODULE:APP [WORKER OPTIONS]")
@click.option("--profile", "-p", "names", multiple=True, metavar="NAME", help="Scale only this profile. Repeatable.")
@click.option(
    "--slots", type=click.IntRange(min=1), help="How many jobs each worker runs at once.  [default: as fleet-worker]"
)
@click.option("--domain", metavar="NAME", help="Follow this domain's metrics, and start workers in it.")
@click.option(
    "--max-workers",
    type=click.IntRange(min=1),
    default=16,
    show_default=True,
    help="The most workers on this host for each profile, counting those that are draining.",
)
@click.option(
    "--gpus", metavar="DEVICES", help="The GPUs to share out among the workers, as in 0,1.  [default: as fleet-worker]"
)
@click.option("--url", metavar="URL", help="Redis URL, in place of the app's.")
def autoscale(
    arguments: tuple[str, ...],
    names: tuple[str, ...],
    slots: int | None,
    domain: str | None,
    max_workers: int,
    gpus: str | None,
    url: str | None,
) -> None:
    """Start and stop workers on this host as the load changes.

    Needs `fleet coordinator` to run somewhere. Any other option, such as --grace or --log-format, is
    passed on to the workers: see fleet-worker --help.
    """
    # These import redis, and other commands should not wait for it.
    from fleet.autoscaler.autoscaler import Autoscaler
    from fleet.autoscaler.desired_workers import DesiredWorkers
    from fleet.autoscaler.worker_group import WorkerGroup
    from fleet.cli import worker
    from fleet.executor.gpu_locks import GpuLocks
    from fleet.executor.gpus import Gpus, GpuUser, Grant, size_of
    from fleet.executor.loading import load_app
    from fleet.worker.sizing import Sizing, children_for
    from fleet.worker.worker_process import WorkerProcess

    # A wrong option is an error here and now, and not in each worker at the first burst.
    given = worker.main.make_context("fleet autoscale", list(arguments)).params
    if given["burst"] or given["control_channel"] is not None:
        raise click.UsageError("the autoscaler decides when workers leave, so it takes no --burst or --control-channel")
    if given["reload"] or given["debug"] or given["ready_file"]:
        raise click.UsageError("--reload, --debug and --ready-file are for one worker; run fleet-worker itself")
    grace, where = worker.read_grace(given["grace"]), job_options.domain("--domain", domain or None)
    app = load_app(given["spec"], Fleet)
    worker.point_at(app, url)
    profiles = worker.chosen(app, given["spec"], names)
    devices = worker.read_gpus(app, gpus)
    log_setup.set_up(given["log_level"], given["log_format"])

    command = [sys.executable, "-P", "-m", "fleet.cli.worker", *arguments]
    command += [f"--domain={where}"] * bool(where)
    # A worker would fill all the devices that it is given, and may share one with others. So it is told its slots.
    children = {each: children_for(each, slots, each.settings.budget)[0] for each in profiles if each.settings.gpus}
    users: dict[ProfileDef, GpuUser] = {}
    if children:
        devices = devices or gpu_devices.visible()
        shared = Gpus(devices, GpuLocks(devices) if devices.names else None)
        for profile, count in children.items():
            shared.check_size(profile.name, size := profile.settings.gpus or 0)
            users[profile] = GpuUser(shared, f"one worker of profile {profile.name}", size_of(count, size))
            users[profile].ask(1, max_workers)

    counts = {each: children.get(each, slots) if each.executor == "process" else slots for each in profiles}

    def group(profile: ProfileDef) -> WorkerGroup:
        count = counts[profile]
        own = [*command, "-p", profile.name, *[f"--slots={count}"] * bool(count)]
        url = app.backend.address.url

        def start(grant: Grant | None) -> WorkerProcess:
            if not grant:
                return WorkerProcess(own, url)
            return WorkerProcess([*own, f"--gpus={','.join(grant.placement)}"], url, inherited=grant.descriptors)

        return WorkerGroup(profile.name, start, max_workers, users.get(profile))

    groups = list(map(group, profiles))

    async def run() -> None:
        expected = {each: Sizing(each, None, count).slots for each, count in counts.items()}
        autoscaler = Autoscaler(DesiredWorkers(app.backend, expected, where), groups, grace)
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, autoscaler.on_signal)
        scaled = ", ".join(profile.name for profile in profiles) + (where and f" in domain {where}")
        message = f"autoscaling {scaled} from {app.backend.address}, up to {max_workers} workers each"
        event(logging.INFO, "autoscaler_started", message)
        await autoscaler.run()

    run_service(run())

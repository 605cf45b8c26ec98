"""`fleet coordinator`."""

import asyncio
import contextlib
import signal

import click

from fleet import logs
from fleet.cli.common import Command, with_app
from fleet.client.app import Fleet


@click.command(cls=Command)
@click.option("--log-format", type=click.Choice(["text", "json"]), default="text", show_default=True)
@with_app
def coordinator(app: Fleet, log_format: str) -> None:
    """Publish metrics and scaling targets in Redis. Any number may run, and one leads."""
    from fleet.coordinator.publisher import Publisher

    logs.set_up("info", log_format)

    async def run() -> None:
        publishing = asyncio.create_task(Publisher(app.backend.address, app.namespace).run())
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, publishing.cancel)
        with contextlib.suppress(asyncio.CancelledError):
            await publishing

    asyncio.run(run())

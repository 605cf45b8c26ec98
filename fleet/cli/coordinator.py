"""`fleet coordinator`."""

import asyncio
import os
import signal
from pathlib import Path

import click

from fleet.api.app import Fleet
from fleet.cli.parsing import FleetCommand, log_format_option, with_app
from fleet.console.server_socket import DEFAULT_PORT, ServerSocket
from fleet.console.tokens import CONSOLE_VARIABLE, METRICS_VARIABLE, Tokens, load_tokens
from fleet.util import log_setup


@click.command(cls=FleetCommand)
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    help="The address to listen on. On any but loopback, the metrics need a token.",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    metavar="PORT",
    help=f"The port to listen on; 0 picks a free one.  [default: {DEFAULT_PORT}, once it is free]",
)
@click.option(
    "--token-file",
    type=click.Path(dir_okay=False, path_type=Path),
    help=f"A file with the console's token.  [default: the token in ${CONSOLE_VARIABLE}, or a new one that it prints]",
)
@click.option(
    "--metrics-token-file",
    type=click.Path(dir_okay=False, path_type=Path),
    help=f"A file with a token that can only read the metrics.  [default: the token in ${METRICS_VARIABLE}]",
)
@click.option("--no-http", is_flag=True, help="Serve no HTTP, and only write the metrics to Redis.")
@log_format_option
@with_app
def coordinator(
    app: Fleet,
    host: str,
    port: int | None,
    token_file: Path | None,
    metrics_token_file: Path | None,
    no_http: bool,
    log_format: str,
) -> None:
    """Serve the web console, and publish metrics.

    The metrics are for Prometheus and autoscalers, and jobs run without them. You can run several coordinators:
    one publishes, and another takes over if that one stops.
    """
    http = None
    if not no_http:
        tokens = load_tokens(token_file, metrics_token_file, os.environ)
        listen_on = ServerSocket(host, port)
        listen_on.open()
        http = listen_on, tokens
    log_setup.set_up("info", log_format)
    asyncio.run(_run(app, http))


async def _run(app: Fleet, http: tuple[ServerSocket, Tokens] | None) -> None:
    from fleet.console.server import serve
    from fleet.coordinator.publisher import Publisher

    publisher = Publisher(app.backend.address, app.namespace)
    tasks = [asyncio.create_task(publisher.run())]
    if http:
        tasks.append(asyncio.create_task(serve(app, publisher, *http)))
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, tasks[0].cancel)
    ended, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for task in pending:
        task.cancel()
    await asyncio.wait(tasks)
    for task in ended:
        if not task.cancelled():
            task.result()

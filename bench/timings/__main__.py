"""Runs the measures, each on an empty Redis, and prints a Markdown table."""

import tempfile
from pathlib import Path

import click

from bench.errors import BenchError
from bench.server import own_server
from bench.timings import latency, scale
from bench.timings.rig import Rig

MEASURES = {
    measure.__name__: measure
    for measure in (
        *(latency.timeouts, latency.fallbacks, latency.recovery, latency.rate),
        *(scale.due_at_once, scale.capped_keys, scale.open_windows, scale.coordinator),
    )
}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(MEASURES)))
def main(names: tuple[str, ...]) -> None:
    click.echo("| Measure | Figure |\n| --- | --- |")
    try:
        with tempfile.TemporaryDirectory(prefix="fleet-timings-") as folder, own_server(Path(folder)) as server:
            for name in names or MEASURES:
                server.client.flushall()
                for what, figure in MEASURES[name](Rig(server, Path(folder))):
                    click.echo(f"| {what} | {figure} |")
    except BenchError as error:
        raise click.ClickException(str(error)) from None


main(prog_name="scripts/timings")

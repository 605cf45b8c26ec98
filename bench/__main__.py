"""The command line of `scripts/bench`."""

import signal
import tempfile
import textwrap
from pathlib import Path

import click

from bench import machine, report
from bench.contenders import CONTENDERS
from bench.processes import STOP_SIGNALS
from bench.race import race
from bench.server import own_server

_NAMES = list(dict.fromkeys(name for each in CONTENDERS for name in (each.library, each.name)))


@click.command(
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
    epilog=f"\b\nContenders:\n{textwrap.fill(', '.join(_NAMES), 76, break_on_hyphens=False)}",
)
@click.argument("names", nargs=-1, type=click.Choice(_NAMES), metavar="[CONTENDER]...")
@click.option("--jobs", type=click.IntRange(min=1000), default=15_000, help="Jobs in each trial.")
@click.option("--rounds", type=click.IntRange(min=1), default=3, help="Trials of each contender.")
def main(names: tuple[str, ...], jobs: int, rounds: int) -> None:
    """Race Fleet against its peers on no-op jobs, and print the figures as Markdown.

    Everybody races, unless contenders are named. A library's name stands for all of its settings.
    """
    for number in STOP_SIGNALS:
        signal.signal(number, signal.default_int_handler)
    chosen = [each for each in CONTENDERS if not names or each.name in names or each.library in names]
    with tempfile.TemporaryDirectory(prefix="fleet-bench-") as folder, own_server(Path(folder)) as server:
        results = race(chosen, server, Path(folder), jobs, rounds)
        setting = (
            f"{jobs:,} jobs, median of {rounds} round{'s' * (rounds > 1)}."
            f" {machine.hardware()}. {server.version}, {machine.versions()}."
        )
    setting = textwrap.fill(setting, 105, break_on_hyphens=False)
    click.echo(f"\n{report.table(results)}\n\n{setting}\n\n{report.verdict(results)}")


if __name__ == "__main__":
    main(prog_name="scripts/bench")

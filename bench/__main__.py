"""The command line of `scripts/bench`."""

import signal
import tempfile
import textwrap
from dataclasses import replace
from pathlib import Path

import click

from bench import machine
from bench.contenders import CONTENDERS
from bench.errors import BenchError
from bench.figures import Run
from bench.measures import MEASURES
from bench.processes import STOP_SIGNALS
from bench.race import race
from bench.report import plot, report
from bench.server import own_server

_NAMES = list(dict.fromkeys(name for each in CONTENDERS for name in (each.library, each.name)))
_MEASURES = "\n".join(f"  {measure.name:<10} {measure.about}" for measure in MEASURES)
_CONTENDERS = textwrap.fill(", ".join(_NAMES), 76, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False)
_OUTPUT = click.Path(dir_okay=False, writable=True, path_type=Path)


@click.command(
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
    epilog=f"\b\nMeasures:\n{_MEASURES}\n\n\b\nContenders:\n{_CONTENDERS}",
)
@click.argument("names", nargs=-1, type=click.Choice(_NAMES), metavar="[CONTENDER]...")
@click.option(
    "-m",
    "--measure",
    "measures",
    multiple=True,
    type=click.Choice([measure.name for measure in MEASURES]),
    metavar="MEASURE",
    help="Take only this measure, with everybody in every round. May be repeated.",
)
@click.option("-r", "--rounds", type=click.IntRange(min=1), default=3, help="Trials of each contender.")
@click.option("--json", "json_path", type=_OUTPUT, help="Save the raw figures here, even if the run is interrupted.")
@click.option("--plot", "plot_path", type=_OUTPUT, help="Draw the figures here, as .png or .svg.")
@click.option(
    "--load",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Measure nothing, and report the figures that --json saved here.",
)
def main(
    names: tuple[str, ...],
    measures: tuple[str, ...],
    rounds: int,
    json_path: Path | None,
    plot_path: Path | None,
    load: Path | None,
) -> None:
    """Race Fleet against its peers, judge it by its targets, and print the figures as Markdown.

    Everybody takes part, unless contenders are named. A library's name stands for its usual contenders.
    Progress goes to standard error.
    """
    for path in filter(None, (json_path, plot_path)):
        if not path.parent.is_dir():
            raise click.UsageError(f"there is no folder {path.parent}")
    run = Run.load(load) if load else _measure(names, measures, rounds, json_path)
    click.echo(report(run))
    if plot_path:
        plot.draw(run, plot_path)
    if run.failures:
        raise BenchError("some trials failed, so the figures are incomplete")


def _measure(names: tuple[str, ...], measures: tuple[str, ...], rounds: int, json_path: Path | None) -> Run:
    wanted = {*measures, "drain"} if "results" in measures else measures
    chosen = [replace(each, once=()) for each in MEASURES if each.name in wanted] or MEASURES
    card = {measure: measure.entrants(names) for measure in chosen}
    if not any(card.values()):
        raise click.UsageError("none of those contenders takes part in those measures")
    for number in STOP_SIGNALS:
        signal.signal(number, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="fleet-bench-") as folder, own_server(Path(folder)) as server:
        run = Run(rounds, f"{machine.hardware()}. {server.version}, {machine.versions()}.")
        try:
            race(run, card, server, Path(folder))
        finally:
            if json_path:
                run.save(json_path)
    return run


if __name__ == "__main__":
    main(prog_name="scripts/bench")

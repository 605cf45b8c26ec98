"""The command line of `scripts/bench`."""

import fnmatch
import tempfile
import textwrap
from collections.abc import Iterable
from pathlib import Path

import click

from bench.catalog import MEASURES, Measure
from bench.contenders import CONTENDERS
from bench.errors import BenchError
from bench.figures import Run
from bench.race import Card, new_run, race
from bench.report import page, report
from bench.sizes import LARGEST, SIZED

_NAMES = [each.name for each in CONTENDERS]


def _listed(title: str, names: Iterable[str]) -> str:
    lines = textwrap.fill(", ".join(names), 76, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False)
    return f"\b\n{title}:\n{lines}"


@click.command(
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
    epilog="\n\n".join(
        [
            _listed("Measures", (each.name for each in MEASURES)),
            _listed("Measures with a size", (each.name for each in SIZED)),
            _listed("Contenders", _NAMES),
        ]
    ),
)
@click.argument("names", nargs=-1, type=click.Choice(_NAMES), metavar="[CONTENDER]...")
@click.option("--quick", is_flag=True, help="Give only the headline table, from one round with the nearest peers.")
@click.option("-m", "--measure", "patterns", multiple=True, help="Take only this one, or such as 'call/*'. Repeatable.")
@click.option("-r", "--rounds", type=click.IntRange(min=1), help="[default: 3; 1 with --quick, --measure or --size]")
@click.option("--seed", type=int, default=1, help="Decides the payloads' contents and shapes.")
@click.option(
    "--size",
    type=click.IntRange(1, LARGEST),
    default=1,
    help="Above 1, compare the features that have a size at that many times their usual size.",
)
@click.option("-s", "--seconds", type=click.FloatRange(0.1, 5), default=1, help="How long each rate is timed.")
@click.option(
    "--json",
    "json_path",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="Save the raw figures here after each trial. A whole run saves them in a temporary folder otherwise.",
)
@click.option(
    "--load",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Start from the figures that --json saved here, and measure only what --measure names, in place of theirs.",
)
@click.option(
    "--resume", is_flag=True, help="Take the trials that the --load file lacks, or that failed, and add them."
)
@click.option("--docs", is_flag=True, help="Put the figures into docs/performance.md.")
def main(
    names: tuple[str, ...],
    quick: bool,
    patterns: tuple[str, ...],
    rounds: int | None,
    seed: int,
    size: int,
    seconds: float,
    json_path: Path | None,
    load: Path | None,
    resume: bool,
    docs: bool,
) -> None:
    """Race Fleet against its peers, judge it by its targets, and print the figures as Markdown.

    Each measure has its usual contenders, unless some are named. Progress goes to standard error.
    For the scaling policy, see `scripts/bench replay --help`.
    """
    if json_path and not json_path.parent.is_dir():
        raise click.UsageError(f"there is no folder {json_path.parent}")
    if resume and not load:
        raise click.UsageError("--resume needs --load")
    run = Run.load(load) if load else None
    if run and size not in (1, run.size):
        raise click.UsageError(f"{load} has a run of --size {run.size}")
    size = run.size if run else size
    if quick and size > 1:
        raise click.UsageError("--quick has only the usual size")
    if patterns or resume or not run:
        cards = _cards(
            _measures(patterns, size), names, rounds or (1 if quick or patterns or size > 1 else 3), quick=quick
        )
        run = run or new_run(seed, size)
        if resume:
            json_path = json_path or load
        else:
            _forget(run, cards)
        if not (json_path or quick or patterns):
            json_path = Path(tempfile.mkdtemp(prefix="fleet-figures-"), "run.json")
            click.echo(f"The figures are saved in {json_path}", err=True)
        race(run, cards, seconds, json_path)
    click.echo(report(run, headline_only=quick))
    if docs:
        page.update(run)
    if run.failures:
        raise BenchError("some trials failed, so the figures are incomplete; --load with --resume tries them again")


def _measures(patterns: tuple[str, ...], size: int) -> list[Measure]:
    """At a larger size, each comes straight after its usual size, since a machine's speed drifts."""
    by_name = {each.name: [each] for each in MEASURES}
    if size > 1:
        by_name = {each.name: [each.at(1), each.at(size)] for each in SIZED}
    for pattern in patterns:
        if not fnmatch.filter(by_name, pattern):
            raise click.UsageError(
                f"no measure {'with a size ' if size > 1 else ''}is named {pattern!r}; --help lists them"
            )
    chosen = [name for name in by_name if any(fnmatch.fnmatch(name, pattern) for pattern in patterns or "*")]
    return [measure for name in chosen for measure in by_name[name]]


def _cards(measures: list[Measure], names: tuple[str, ...], rounds: int, *, quick: bool) -> list[Card]:
    """Named contenders run in every round. Otherwise those with no headline figure run in the middle one."""

    def card(*, everybody: bool) -> Card:
        return {each: each.entrants(names or (each.usual if everybody else each.headline.split())) for each in measures}

    cards = [card(everybody=not quick and index == rounds // 2) for index in range(rounds)]
    if not any(any(each.values()) for each in cards):
        raise click.UsageError("none of those contenders takes part in those measures")
    return cards


def _forget(run: Run, cards: list[Card]) -> None:
    for card in cards:
        for measure, entrants in card.items():
            run.forget(measure.name, [each.name for each in entrants])


if __name__ == "__main__":
    main(prog_name="scripts/bench")

"""Runs every measure for every contender, in interleaved rounds."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import click

from bench.contenders import Contender
from bench.errors import BenchError
from bench.figures import Run
from bench.measures import Measure
from bench.server import Server
from bench.trial import Trial


def race(run: Run, card: Mapping[Measure, Sequence[Contender]], server: Server, folder: Path) -> None:
    """Adds its figures to `run` as it goes, so that an interruption does not lose them."""
    for index in range(run.rounds):
        for measure, entrants in card.items():
            for contender in _line_up(run, index, measure, entrants):
                click.echo(f"{index + 1}/{run.rounds} {measure.name:<9} {contender.name:<16}", err=True, nl=False)
                click.echo(_try(run, measure, contender, server, folder), err=True)


def _line_up(run: Run, index: int, measure: Measure, entrants: Sequence[Contender]) -> list[Contender]:
    due = [each for each in entrants if each.name not in measure.once or index == run.rounds // 2]
    if measure.name == "results":
        # Only these are judged. If the medians change their order, the new leader joins in.
        due = [each for each in due if each.name in run.fastest()]
    # Each round starts further down the list, so that nobody is always first or last.
    first = index * len(due) // run.rounds
    return due[first:] + due[:first]


def _try(run: Run, measure: Measure, contender: Contender, server: Server, folder: Path) -> str:
    setting, start = contender.setting_for(measure.name), time.monotonic()
    trial = Trial(contender, setting, server, folder, f"bench.apps.{contender.library}_app", "noop", server.url)
    try:
        figures = measure.run(trial)
    except BenchError as error:
        run.failures.append(f"{measure.name} of {contender.name}")
        return f" failed: {error.message}"
    run.add(measure.name, contender.name, str(setting), figures)
    shown = "  ".join(f"{name} {figure:,.{0 if figure >= 100 else 2}f}" for name, figure in figures.items())
    return f" {time.monotonic() - start:4.1f} s  {shown}"

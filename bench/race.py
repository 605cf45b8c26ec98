"""Runs every measure for its contenders, in interleaved rounds."""

import time
import traceback
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import click

from bench import machine
from bench.catalog import Measure
from bench.contenders import Contender
from bench.errors import BenchError
from bench.figures import Run
from bench.server import Server, scratch_server
from bench.trial import Trial
from bench.work import Work

# For one round: who takes each measure.
Card = Mapping[Measure, Sequence[Contender]]


@dataclass(frozen=True)
class Turn:
    # Such as "2/3".
    round: str
    measure: Measure
    contender: Contender

    def __str__(self) -> str:
        return f"{self.measure.name} of {self.contender.name}"


def turns_left(run: Run, cards: Sequence[Card]) -> Iterator[Turn]:
    """In order, the trials for which the run has no figures yet."""
    seen = Counter[tuple[str, str]]()
    for index, card in enumerate(cards):
        for measure, entrants in card.items():
            # Each round starts further down the list, so that nobody is always first or last.
            first = index * len(entrants) // len(cards)
            for contender in [*entrants[first:], *entrants[:first]]:
                seen[measure.name, contender.name] += 1
                if seen[measure.name, contender.name] > run.rounds(measure.name, contender.name):
                    yield Turn(f"{index + 1}/{len(cards)}", measure, contender)


def new_run(seed: int, size: int) -> Run:
    with scratch_server() as (server, _):
        return Run(seed, f"{machine.hardware()}. {server.version}, {machine.versions()}.", size)


def race(run: Run, cards: Sequence[Card], seconds: float, path: Path | None) -> None:
    """Adds what the run lacks, and saves it after each trial."""
    left = deque(turns_left(run, cards))
    run.failures[:] = [each for each in run.failures if each not in map(str, left)]
    while left:
        # A trial that fails may leave Redis dead or stuck, so the next one gets another.
        with scratch_server() as (server, folder):
            is_sound = True
            while left and is_sound:
                is_sound = _take(left.popleft(), run, seconds, server, folder)
                if path:
                    run.save(path)


def _take(turn: Turn, run: Run, seconds: float, server: Server, folder: Path) -> bool:
    """Whether the trial gave figures."""
    measure, contender, start = turn.measure, turn.contender, time.monotonic()
    click.echo(f"{turn.round} {measure.name:<29} {contender.name:<16}", err=True, nl=False)
    setting, serializer = (
        contender.setting_for(measure.feature, measure.payload),
        contender.serializers[measure.payload],
    )
    work = Work(measure.feature, measure.payload, run.seed, serializer, server.url, str(folder / "tally"), measure.size)
    seconds *= 1 if measure.headline or measure.label else 0.5
    try:
        figures = measure.run(Trial(contender, setting, work, seconds, server, folder))
    except Exception as error:
        run.failures.append(str(turn))
        click.echo(f" failed: {error.message if isinstance(error, BenchError) else traceback.format_exc()}", err=True)
        return False
    run.add(measure.name, contender.name, str(setting), figures)
    shown = "  ".join(f"{name} {figure:,.{0 if figure >= 100 else 2}f}" for name, figure in figures.items())
    click.echo(f" {time.monotonic() - start:4.1f} s  {shown}", err=True)
    return True

"""Runs every trial for every contender, in interleaved rounds."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import click

from bench.contenders import Contender
from bench.errors import BenchError
from bench.server import Server
from bench.throughput import throughput

# A trial returns its figures by the name of their measure. report.py gives each measure a column.
Trial = Callable[[Contender, Server, Path, int], dict[str, float]]
TRIALS: list[Trial] = [throughput]


@dataclass(frozen=True)
class Result:
    contender: Contender
    # For each measure, one figure a round.
    samples: dict[str, list[float]] = field(default_factory=dict)

    def median(self, measure: str) -> float:
        return statistics.median(self.samples[measure])


def race(contenders: Sequence[Contender], server: Server, folder: Path, jobs: int, rounds: int) -> list[Result]:
    results = [Result(contender) for contender in contenders]
    for index in range(rounds):
        # Each round starts further down the list, so that nobody is always first or last.
        first = index * len(results) // rounds
        for result in results[first:] + results[:first]:
            figures = _run_trials(result.contender, server, folder, jobs)
            for measure, figure in figures.items():
                result.samples.setdefault(measure, []).append(figure)
            shown = "  ".join(f"{measure} {figure:>7,.0f}" for measure, figure in figures.items())
            click.echo(f"round {index + 1}/{rounds}  {result.contender.name:<17} {shown}", err=True)
    return results


def _run_trials(contender: Contender, server: Server, folder: Path, jobs: int) -> dict[str, float]:
    figures: dict[str, float] = {}
    try:
        for trial in TRIALS:
            figures |= trial(contender, server, folder, jobs)
    except BenchError as error:
        raise BenchError(f"{contender.name}: {error.message}") from None
    return figures

"""Puts results into words."""

import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from chaos.nodes import server_version
from chaos.records import Kind
from chaos.rounds import Result

# What else happened, by the records that tell of it.
_COUNTED = {
    Kind.DISPATCHED: "jobs run in their caller",
    Kind.READ: "stream items read",
    Kind.BROKEN: "streams broken by a new attempt",
    Kind.SAVED: "checkpoints",
    Kind.ABANDONED: "slots left by a job that died",
}


def jobs_in(result: Result) -> int:
    return sum(tally.jobs for tally in result.tallies.values())


def _records(results: Sequence[Result]) -> Counter[int]:
    return sum((tally.records for result in results for tally in result.tallies.values()), Counter[int]())


def _other_work(results: Sequence[Result]) -> str:
    reserved = sum(tally.reserved for result in results for tally in result.tallies.values())
    counts = {"starts of reserved jobs": reserved}
    counts |= {"flows": sum(each.flows for each in results), "steps": sum(each.steps for each in results)}
    records = _records(results)
    counts |= {what: records[kind] for kind, what in _COUNTED.items()}
    return ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)


def _totals(results: Sequence[Result]) -> str:
    jobs, faults = sum(map(jobs_in, results)), sum(each.played.total() for each in results)
    violations, seconds = sum(each.findings.counts.total() for each in results), sum(each.seconds for each in results)
    return f"{jobs:,} jobs, {faults:,} faults, {violations:,} violations, {seconds:.0f} s"


def _place(result: Result) -> str:
    return f"{result.plan.topology}, {server_version(result.plan.server)}"


def _wrapped(text: str) -> str:
    return textwrap.fill(text, 110, subsequent_indent="    ", break_on_hyphens=False)


def describe(result: Result) -> Iterator[str]:
    setting = result.plan.setting
    yield f"\n{Path(setting.folder).name} ({_place(result)}): {_totals([result])}"
    settings = [
        f"a lease of {setting.lease:g} s",
        f"{setting.rate:,.0f} jobs offered a second",
        *setting.worker_options,
    ]
    settings += ["middleware"] * setting.hooks + ["an upgrade from 0.1"] * setting.upgrades
    yield _wrapped(f"  {', '.join(settings)}; defaults: {' '.join(setting.defaults) or 'none'}")
    counts = f"{'jobs':>10}{'attempts':>10}{'reserved':>10}{'slot()':>8}"
    yield f"  {'profile':<12}{counts}{'most at once':>14}  excused: frozen  torn"
    for name, each in result.tallies.items():
        peak, excused = f"{each.peak} of {each.budget}", f"{each.excused:>17,}{each.torn:>6,}"
        counts = f"{each.jobs:>10,}{each.attempts:>10,}{each.reserved:>10,}{each.holds:>8,}"
        yield f"  {name:<12}{counts}{peak:>14}{excused}"
    for name, quotas in result.quotas.items():
        for use in quotas:
            peak = f"at most {use.peak:,} of {use.amount:,} in a span"
            yield f"  quota of {use.name} in {name}: {peak}, {use.late:,} starts excused by late work"
    if other := _other_work([result]):
        yield _wrapped(f"  {other}")
    if result.played["full-redis"]:
        refused = _records([result])[Kind.REFUSED]
        yield f"  short of memory: {refused:,} submits refused, {result.dropped:,} values dropped after they were read"
    if result.played["torn-log"]:
        yield f"  torn files: {result.played['torn-log']}, repairs logged: {result.repairs}"
    if result.memory:
        yield "  memory in MiB, in each sixth of the run, of the largest process that grows, or else of the largest"
    for group, trend in result.memory.items():
        if trend:
            sizes = "".join(f"{size / 2**20:>8.1f}" for size in trend.sixths)
            yield f"  {group:<12}{sizes}  {'levels off' if trend.level else 'GROWS'}"
    for kind, count in result.findings.counts.items():
        yield f"  VIOLATION {kind}: {count:,}"
        yield from (textwrap.indent(example, "    ") for example in result.findings.examples[kind])
    if result.problem:
        yield f"  {result.problem}"


def conclude(results: Sequence[Result]) -> Iterator[str]:
    played = sum((result.played for result in results), Counter[str]())
    tallies = [tally for result in results for tally in result.tallies.values()]
    late = sum(use.late for result in results for uses in result.quotas.values() for use in uses)
    yield ""
    if played:
        yield _wrapped(f"Faults: {', '.join(f'{kind}={count}' for kind, count in sorted(played.items()))}")
    yield _wrapped(f"Work: {_other_work(results)}")
    frozen, torn = sum(each.excused for each in tallies), sum(each.torn for each in tallies)
    yield f"Excused: {frozen:,} frozen, {late:,} late, {torn:,} torn"
    for place in sorted(set(map(_place, results))):
        yield f"{place}: {_totals([result for result in results if _place(result) == place])}"
    if unfinished := [Path(result.plan.setting.folder).name for result in results if result.problem]:
        yield f"Not completed: {', '.join(unfinished)}"
    yield f"In all: {_totals(results)}"

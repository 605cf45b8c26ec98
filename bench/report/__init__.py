"""Turns a run into Markdown, for the terminal and for docs/performance.md. What a run did not measure is left out."""

from collections.abc import Mapping

from bench.catalog import PROMPTNESS_AND_SCALE
from bench.figures import Run
from bench.report import adaptive, flows, ratios, resources, sizes, tables, targets
from bench.report.markdown import paragraph


def report(run: Run, *, headline_only: bool = False) -> str:
    """For the terminal: the targets, with any reason to doubt the run, and then the figures."""
    if run.size > 1:
        return _joined(_setting(run), tables.doubts(run), sizes.section(run))
    sections = {"Headline": targets.headline(run)}
    if not headline_only:
        sections |= {"Every feature": ratios.section(run), "Other targets": targets.others(run)}
        sections |= _plain_jobs(run) | _features(run)
    return _joined(_setting(run), tables.doubts(run), _titled(sections))


def for_manual(run: Run) -> str:
    """Each figure once, and no targets."""
    if run.size > 1:
        return _joined(_setting(run), sizes.section(run))
    sections = _plain_jobs(run) | {"Other features": ratios.section(run, tables.SHOWN)} | _features(run)
    return _joined(_setting(run), _titled(sections | {"Isolation and overhead": targets.figures_for_manual(run)}))


def _plain_jobs(run: Run) -> dict[str, str]:
    return {"Small jobs": tables.small_jobs(run), "Large payloads": tables.payloads(run)}


def _features(run: Run) -> dict[str, str]:
    return {
        "Flows, `map` and streams": flows.section(run),
        "Weights, quotas and batches": resources.costs(run),
        "A model server": resources.model_server(run),
        "A rate-limited API": resources.api(run),
        "An adaptive budget": adaptive.section(run),
        "A budget under contention": tables.budget(run),
        "With Redis 1 ms away": tables.remote(run),
        "Promptness and scale": tables.named(run, "Measure", [each.name for each in PROMPTNESS_AND_SCALE]),
        "Tracing": tables.named(run, "CPU time for one job, µs", ["tracing"]),
        "Django": tables.named(run, "Time for one job, µs", ["django"]),
    }


def _setting(run: Run) -> str:
    return paragraph(f"Seed {run.seed}. {run.machine}")


def _titled(sections: Mapping[str, str]) -> str:
    return _joined(*(f"### {title}\n\n{body}" for title, body in sections.items() if body))


def _joined(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))

"""Turns a run into Markdown for docs/performance.md. What a run did not measure is left out."""

from bench.figures import Run
from bench.report import projection, tables, targets, wins
from bench.report.markdown import paragraph


def report(run: Run) -> str:
    sections = {
        "Targets": targets.section(run),
        "The race": tables.race(run),
        "Where a peer wins": wins.section(run),
        "A budget under contention": tables.budget(run),
        "With Redis 1 ms away": tables.remote(run),
        "Projection: one shard, and a Cluster": projection.section(run),
    }
    rounds = f"Medians of {run.rounds} rounds." if run.rounds > 1 else "One round."
    parts = [paragraph(f"{rounds} {run.machine}"), tables.doubts(run)]
    parts += [f"## {title}\n\n{body}" for title, body in sections.items() if body]
    return "\n\n".join(filter(None, parts))

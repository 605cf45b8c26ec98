"""Shows the outline of a flow, as a tree of text or as JSON."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from fleet.admin.flows import Outline
from fleet.cli.output import error_or_progress
from fleet.model.records import State
from fleet.util.text import printable

_LONGEST_DETAIL = 100


def draw(outline: Outline, first: str = "", indent: str = "") -> Iterator[str]:
    """`first` goes before the first line, and `indent` before the others."""
    yield first + printable(_describe(outline))
    for child in outline.children:
        is_last = child is outline.children[-1] and not outline.left_out
        yield from draw(child, indent + ("`- " if is_last else "|- "), indent + ("   " if is_last else "|  "))
    if left_out := outline.left_out:
        what = "the flow that it returned" if outline.part.job_id else f"{left_out.total():,} more"
        yield f"{indent}`- not shown: {what} ({_counts(left_out)})"


def _describe(outline: Outline) -> str:
    part = outline.part
    if part.job_id:
        detail = error_or_progress(outline.job)[:_LONGEST_DETAIL] if outline.job else ""
        return f"{part.task}  {outline.state}  {part.job_id}  {detail}".rstrip()
    if part.kind != "group":
        return f"{part.kind}  {part.state}"
    counts = _counts(Counter(child.state for child in part.children))
    return f"group of {part.count:,}  {part.state}" + (f"  ({counts})" if outline.left_out else "")


def _counts(states: Counter[State]) -> str:
    """A flow does not know which of the steps that it has started are still queued."""
    names = {State.RUNNING: "queued or running"}
    return ", ".join(f"{states[state]:,} {names.get(state, state)}" for state in State if states[state])


def as_plain(outline: Outline) -> dict[str, Any]:
    part, job = outline.part, outline.job
    plain: dict[str, Any] = {"kind": part.kind, "state": outline.state}
    if part.job_id:
        error = {"type": job.error.type, "message": job.error.message} if job and job.error else None
        plain |= {"id": part.job_id, "profile": part.profile, "task": part.task, "error": error}
    return plain | {"children": list(map(as_plain, outline.children)), "not_shown": dict(outline.left_out)}

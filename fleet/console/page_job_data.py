"""Jobs and flows, as the JSON that the console's page draws."""

from collections.abc import Iterable, Mapping
from typing import Any

from fleet.admin.flows import Outline
from fleet.model.records import Attempt, ErrorInfo, JobInfo
from fleet.util.text import preview, printable

# Of a job's arguments together, and of its result. Beyond this a browser is slow to lay the text out.
MOST_CHARACTERS = 500_000
# A huge argument leaves each of the first few after it this much.
_LEAST_CHARACTERS, _MOST_ARGUMENTS = 200, 1000
_BRIEF_MESSAGE = 300
_MOST_PARTS_SHOWN = 100
_OF_JOB = (
    *("id", "profile", "state", "attempts", "worker", "key", "domain", "stopping"),
    *("submitted_at", "started_at", "finished_at", "due_at", "queue_duration", "call_duration"),
)


def job_row(info: JobInfo) -> dict[str, Any]:
    return {name: getattr(info, name) for name in _OF_JOB} | {
        "task": printable(info.task),
        "progress": info.progress and info.progress._asdict(),
        "error": info.error and brief_error(info.error.type, info.error.message),
    }


def brief_error(kind: str, message: str) -> dict[str, str]:
    return {"type": printable(kind), "message": printable(message[:_BRIEF_MESSAGE])}


def job_details(info: JobInfo, contents: Mapping[str, Any], attempts: Iterable[Attempt]) -> dict[str, Any]:
    return job_row(info) | {
        "arguments": _arguments(contents["args"], contents["kwargs"]) if "args" in contents else None,
        "headers": [printable(f"{name}: {value}") for name, value in contents.get("headers", {}).items()],
        "result": _shown(contents["result"], MOST_CHARACTERS) if "result" in contents else None,
        "unreadable": contents.get("unreadable"),
        "error": info.error and _whole_error(info.error),
        "earlier_attempts": [_attempt(attempt) for attempt in attempts],
    }


def _attempt(attempt: Attempt) -> dict[str, Any]:
    plain = {name: getattr(attempt, name) for name in ("number", "started_at", "duration", "worker")}
    return plain | {"error": _whole_error(attempt.error)}


def _whole_error(error: ErrorInfo) -> dict[str, str]:
    texts = {"type": error.type, "message": error.message, "traceback": error.traceback}
    return {name: "\n".join(map(printable, text.rstrip().split("\n"))) for name, text in texts.items()}


def _arguments(args: Iterable[object], kwargs: Mapping[str, object]) -> list[str]:
    named = [("", value) for value in args] + [(f"{name}=", value) for name, value in kwargs.items()]
    shown, room = [], MOST_CHARACTERS
    for name, value in named[:_MOST_ARGUMENTS]:
        shown.append(printable(name[:_LEAST_CHARACTERS]) + _shown(value, max(room, _LEAST_CHARACTERS)))
        room -= len(shown[-1])
    if (more := len(named) - len(shown)) > 0:
        shown.append(f"… and {more:,} more")
    return shown


def _shown(value: object, room: int) -> str:
    try:
        text = repr(value)
    except ValueError:
        return preview(value)
    if len(text) <= room:
        return printable(text)
    rest = f"{len(text) - room:,} more characters; the console shows {MOST_CHARACTERS:,} at most"
    return f"{printable(text[:room])}… [{rest}]"


def flow_part(outline: Outline) -> dict[str, Any]:
    part, job, left_out = outline.part, outline.job, outline.left_out.copy()
    left_out.update(child.state for child in outline.children[_MOST_PARTS_SHOWN:])
    return {
        "kind": part.kind,
        "state": outline.state,
        "count": part.count,
        "id": part.job_id,
        "task": part.task and printable(part.task),
        # A step has a job from its turn until its outcome is forgotten.
        "has_job": job is not None,
        "error": job and job.error and brief_error(job.error.type, job.error.message),
        "children": [flow_part(child) for child in outline.children[:_MOST_PARTS_SHOWN]],
        "left_out": left_out,
    }

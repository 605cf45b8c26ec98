"""Adds a trace's context to a job's headers. Baggage can come from any client, and must not make a submit fail."""

import json
from collections.abc import Mapping

from fleet import Submission

# Fleet allows a job's headers 8 KiB of JSON, which includes a few bytes of its own.
_LIMIT = 8 * 1024 - 16


def add_within(submission: Submission, new: Mapping[str, str], most_bytes: int) -> None:
    """Adds the headers that fit, smallest first. Of a baggage header, it adds the entries that fit."""
    room = min(most_bytes, _LIMIT - sum(_size(*header) for header in submission.headers.items()))
    for name, value in sorted(new.items(), key=lambda header: len(header[1])):
        if (size := _size(name, value)) > room and name.endswith("baggage"):
            value = _entries_within(value, room - _size(name, ""))
            size = _size(name, value)
        if value and size <= room:
            submission.headers[name] = value
            room -= size


def _size(name: object, value: object) -> int:
    """Takes any objects, so that it is Fleet that refuses a user's header which is not text."""
    return len(json.dumps(str(name))) + len(json.dumps(str(value))) + 2


def _entries_within(baggage: str, room: int) -> str:
    kept = []
    for entry in baggage.split(","):
        if (size := len(json.dumps(entry))) <= room:
            kept.append(entry)
            room -= size
    return ",".join(kept)

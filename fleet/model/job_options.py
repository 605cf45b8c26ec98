"""The options of one job, as given to `task.options(...)`."""

import enum
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import Any, Literal, TypedDict, get_args
from urllib.parse import quote, unquote
from uuid import UUID

from fleet.errors import ConfigError
from fleet.model.envelope import check_headers
from fleet.model.resources import Cost, check_cost, check_weight
from fleet.util import checks
from fleet.util.checks import Duration

_MAX_LABEL = 512
_MAX_DOMAINS = 32
# An id is a word in stored lines, in URLs and in commands, where it stands as the user wrote it.
CHOSEN_ID = re.compile(r"[0-9A-Za-z_][0-9A-Za-z_.:-]{0,127}")

Label = str | int | UUID
UniqueUntil = Literal["start", "end"]


class JobOptions(TypedDict, total=False):
    id: Label | None
    key: Label | None
    priority: int
    delay: Duration | None
    at: datetime | None
    unique: Label | None
    unique_until: UniqueUntil
    domain: str | Sequence[str | None] | None
    deadline: Duration | None
    headers: Mapping[str, str | None] | None
    weight: int | None
    cost: Cost | None


def label(what: str, value: object) -> str:
    """A key or a unique value, escaped so that it is one plain word to Redis."""
    if isinstance(value, enum.Enum):
        value = value.value
    if not isinstance(value, Label) or isinstance(value, bool) or not 0 < len(str(value)) <= _MAX_LABEL:
        shown = repr(value)[:60]
        raise ConfigError(f"{what} must be a whole number, a UUID or 1 to {_MAX_LABEL} characters, not {shown}")
    return quote(str(value), safe="", errors="surrogatepass")


def read_label(stored: str) -> str:
    """The text that `label` has escaped."""
    return unquote(stored, errors="surrogatepass")


def _chosen_id(what: str, value: object) -> str:
    if isinstance(value, enum.Enum):
        value = value.value
    if not isinstance(value, Label) or isinstance(value, bool) or not CHOSEN_ID.fullmatch(str(value)):
        raise ConfigError(
            f"{what} must be 1 to 128 ASCII letters, digits, '_', '-', '.' or ':', and start with none of the last"
            f" three, not {repr(value)[:140]}; for other text, use a hash of it"
        )
    return str(value)


def domain(what: str, value: object) -> str:
    return "" if value is None else checks.name(what, value)


def _domains(what: str, value: object) -> list[str]:
    listed = value if isinstance(value, list | tuple) else [value]
    if not 0 < len(listed) <= _MAX_DOMAINS:
        raise ConfigError(f"{what} must list 1 to {_MAX_DOMAINS} domains")
    return [domain(what, each) for each in listed]


def _moment(what: str, value: object) -> int:
    if not isinstance(value, datetime) or value.utcoffset() is None:
        raise ConfigError(f"{what} must be a datetime with a time zone, since hosts may differ, not {value!r}")
    return max(0, round(value.timestamp() * 1000))


def _unique_until(what: str, value: object) -> object:
    if value not in get_args(UniqueUntil):
        raise ConfigError(f'{what} must be "start" or "end", not {value!r}')
    return value


_CHECKS: dict[str, checks.Check] = {
    "id": checks.optional(_chosen_id),
    "key": checks.optional(label),
    "priority": partial(checks.count, minimum=-100, maximum=100),
    "delay": checks.optional(checks.signed_seconds),
    "at": checks.optional(_moment),
    "unique": checks.optional(label),
    "unique_until": _unique_until,
    "domain": checks.optional(_domains),
    "deadline": checks.optional(partial(checks.seconds, minimum=0.001)),
    "headers": checks.optional(check_headers),
    "weight": checks.optional(check_weight),
    "cost": checks.optional(check_cost),
}


def job_options(given: JobOptions, earlier: dict[str, Any] | None = None) -> dict[str, Any]:
    """The checked options, on top of earlier ones. None removes an earlier one."""
    merged = (earlier or {}) | checks.options("a job", given, _CHECKS)
    if merged.get("delay") is not None and merged.get("at") is not None:
        raise ConfigError("a job has both delay and at; choose one")
    if merged.get("id") is not None and merged.get("unique") is not None:
        raise ConfigError("a job has both id and unique, which could name two different jobs; choose one")
    if given.get("unique_until") and merged.get("unique") is None:
        raise ConfigError("a job has unique_until, which only goes with unique")
    return {name: value for name, value in merged.items() if value is not None}

"""What a search for jobs asks for, and what can be done to the jobs that it finds."""

import contextlib
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal, TypedDict, Unpack

from fleet.errors import ConfigError
from fleet.model import job_options
from fleet.model.flows import FLOW_TASK
from fleet.model.job_options import Label
from fleet.util import checks
from fleet.util.checks import Duration

DEAD_LISTS = ("dead", "failed")
ENDED_LISTS = ("ended", *DEAD_LISTS, "expired", "cancelled", "succeeded")
UNFINISHED_LISTS = (
    *("unfinished", "running", "waiting", "queued", "delayed"),
    *("pending", "flows", "benched", "unknown", "oversized"),
)
LISTS = (*DEAD_LISTS, "all", *(name for name in ENDED_LISTS if name not in DEAD_LISTS), *UNFINISHED_LISTS)

Action = Literal["retry", "discard", "cancel", "forget"]
# The lists that each action works on. The first has all the jobs of the others.
ACTION_LISTS: dict[Action, tuple[str, ...]] = {
    "retry": DEAD_LISTS,
    "discard": DEAD_LISTS,
    "cancel": UNFINISHED_LISTS,
    "forget": ENDED_LISTS,
}

_MAX_ERROR = 500
# A larger number is more likely a Unix time than an age.
_MAX_AGE_SECONDS = 10 * 365 * 86400
_ID = re.compile(r"[\w.:~-]{0,160}\*?", re.ASCII)
_CAUSE = re.compile(r"[0-9a-f]{8}(?:[0-9a-f]{6})?")

# A time, or an age by Redis's clock. Either may be text, as in "2027-01-03 14:00" or "2h".
Moment = datetime | Duration | str


class JobFilters(TypedDict, total=False):
    id: Label | None
    task: str | None
    key: Label | None
    error: str | None
    cause: str | None
    since: Moment | None
    until: Moment | None


@dataclass(frozen=True)
class JobQuery:
    """Its values have been checked. The key is as Redis stores it, and a time that is a number is an age in seconds."""

    profile: str
    which: str
    id: str | None = None
    task: str | None = None
    key: str | None = None
    error: str | None = None
    cause: str | None = None
    since: datetime | float | None = None
    until: datetime | float | None = None

    def check_action(self, action: Action) -> None:
        if action not in ACTION_LISTS:
            raise ConfigError(f"there is no action {action!r}{checks.suggestion(str(action), ACTION_LISTS)}")
        if self.which not in (lists := ACTION_LISTS[action]):
            raise ConfigError(f"{action} does not work on {self.which} jobs; search among {', '.join(lists)}")


def _id(what: str, value: object) -> str:
    text = str(value).strip() if isinstance(value, Label) else ""
    if not text or not _ID.fullmatch(text):
        raise ConfigError(f"{what} must be a job's id, or the start of one followed by '*', not {repr(value)[:100]}")
    return text


def _task(what: str, value: object) -> str:
    return FLOW_TASK if value == FLOW_TASK else checks.exact_name(what, value)


def _error(what: str, value: object) -> str:
    # A stored error has the same escapes for what UTF-8 cannot hold.
    text = checks.text(what, value).strip().encode(errors="backslashreplace").decode()
    if len(text) > _MAX_ERROR:
        raise ConfigError(f"{what} must be at most {_MAX_ERROR} characters; a part of the message is enough")
    return text


def _cause(what: str, value: object) -> str:
    if not isinstance(value, str) or not _CAUSE.fullmatch(value.strip().lower()):
        raise ConfigError(f"{what} must be the id of a cause of dead letters, not {repr(value)[:100]}")
    return value.strip().lower()


def _parse_moment(what: str, text: str) -> datetime | float:
    """A bare number is refused, since it could be an age in any unit, a Unix time or a date."""
    with contextlib.suppress(ConfigError, ValueError):
        if re.match(r"\d{4}-\d\d-\d\d", text):
            parsed = datetime.fromisoformat(text.upper().removesuffix("UTC").strip())
            return parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)
        if text[-1:].isalpha():
            return checks.parse_duration(text)
    raise ConfigError(
        f"{what} must be an age such as 30m, 2h or 1d, or a time such as 2027-01-03 or '2027-01-03 14:00', which is in"
        f" UTC unless it ends in an offset, not {text[:100]!r}"
    )


def _moment(what: str, value: object) -> datetime | float:
    value = _parse_moment(what, value.strip()) if isinstance(value, str) else value
    if not isinstance(value, datetime):
        if (age := checks.seconds(what, value)) > _MAX_AGE_SECONDS:
            raise ConfigError(f"{what} must be an age of at most 10 years, or a datetime, not {value!r}")
        return age
    if value.utcoffset() is None:
        raise ConfigError(f"{what} must be a datetime with a time zone, since hosts may differ, not {value!r}")
    if not 1970 <= value.year < 9999:
        raise ConfigError(f"{what} must be in a year from 1970 to 9998, not {value}")
    return value


_CHECKS: dict[str, checks.Check] = {
    "id": _id,
    "task": _task,
    "key": job_options.label,
    "error": _error,
    "cause": _cause,
    "since": _moment,
    "until": _moment,
}


def job_query(profile: str, which: str = "dead", **filters: Unpack[JobFilters]) -> JobQuery:
    if which not in LISTS:
        raise ConfigError(f"there is no list of {which!r} jobs{checks.suggestion(str(which), LISTS)}")
    checks.known_options("a search", filters, _CHECKS)
    given = {name: _CHECKS[name](name, value) for name, value in filters.items() if value is not None}
    profile = checks.name("a profile's name", profile)
    if given.get("id", "").lower().startswith(f"{profile}:"):
        given["id"] = _id("id", given["id"].partition(":")[2])
    return JobQuery(profile, which, **given)

"""When a schedule is next due, and what a listing says of one."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from functools import lru_cache, partial
from typing import Any, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from fleet.errors import ConfigError
from fleet.util import checks

_MAX_CRON = 1000
_ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


@dataclass(frozen=True, slots=True)
class Schedule:
    cron: str | None
    every_ms: int | None
    timezone: str

    def __str__(self) -> str:
        return f"every {self.every_ms}ms" if self.every_ms else f"{self.cron} {self.timezone}"

    @classmethod
    def parse(cls, text: str) -> Self:
        """The reverse of `str()`."""
        first, _, last = text.rpartition(" ")
        return cls(None, int(last.removesuffix("ms")), "UTC") if first == "every" else cls(first, None, last)

    def after(self, ms: int) -> int:
        """The first tick later than this time. Intervals count from the Unix epoch, so all hosts agree."""
        if self.every_ms:
            return (ms // self.every_ms + 1) * self.every_ms
        assert self.cron
        # Only a line of six fields can tick within a minute.
        unit = 1000 if self.cron.count(" ") == 5 else 60_000
        return _cron_after(self.cron, self.timezone, ms - ms % unit)


@dataclass(frozen=True, slots=True)
class ScheduleInfo:
    """One schedule. Times are Redis's, and `every` is in seconds."""

    name: str
    profile: str
    task: str
    # Whether it comes from the task's own `cron` or `every`. Its name is then the task's.
    declared: bool
    cron: str | None
    every: float | None
    timezone: str | None
    # It is in the past while the tick waits for a worker, or for room in the queue.
    next_tick: datetime
    # The last tick that made a job, and the id of that job.
    last_tick: datetime | None
    last_job: str | None
    # When one of its jobs last succeeded.
    last_success: datetime | None
    # Both are None if this process cannot decode them.
    args: Sequence[Any] | None
    kwargs: Mapping[str, Any] | None
    # The job options that it was put with, with its headers and any key that the task's function gave.
    options: Mapping[str, Any]


# cronsim is slow, and many schedules share a few lines.
@lru_cache(maxsize=16_384)
def _cron_after(cron: str, timezone: str, ms: int) -> int:
    from cronsim import CronSim

    zone = ZoneInfo(timezone)
    now = datetime.fromtimestamp(ms // 1000, zone)
    wall_clock = CronSim(cron, now.replace(tzinfo=None))
    # When the clocks change, a line for every hour follows real time. Any other line names wall-clock times,
    # and fires once for each.
    if len(wall_clock.hours) == 24:
        # cronsim follows real time only where the hour is written as a star.
        fields = cron.split()
        ticks: Iterator[datetime] = CronSim(" ".join([*fields[:-4], "*", *fields[-3:]]), now)
    else:
        ticks = (_first_occurrence(each, zone) for each in wall_clock)
    # In the hour that a clock change repeats, the next wall-clock time may have passed already.
    return next(tick for tick in (int(moment.timestamp()) * 1000 for moment in ticks) if tick > ms)


def _first_occurrence(wall: datetime, zone: ZoneInfo) -> datetime:
    """When the clocks first show this time or, if they skip it, the moment at which they do so."""
    while wall.replace(tzinfo=zone).astimezone(UTC).astimezone(zone).replace(tzinfo=None) != wall:
        wall = wall.replace(second=0) + timedelta(minutes=1)
    return wall.replace(tzinfo=zone, fold=0)


def _zone_name(what: str, value: object) -> str:
    return checks.text(what, str(value) if isinstance(value, tzinfo) else value)


# For the options that `make_schedule` takes.
TIMING_CHECKS: dict[str, checks.Check] = {
    "cron": checks.optional(checks.text),
    "every": checks.optional(partial(checks.seconds, minimum=0.05)),
    "timezone": checks.optional(_zone_name),
}


def make_schedule(owner: str, cron: str | None, every: float | None, timezone: str | None) -> Schedule | None:
    if cron and every:
        raise ConfigError(f"{owner} has both cron and every; choose one")
    if not cron:
        if timezone:
            raise ConfigError(f"{owner} has a timezone, which only goes with cron")
        return Schedule(None, round(every * 1000), "UTC") if every else None
    from cronsim import CronSimError

    if len(cron) > _MAX_CRON:
        raise ConfigError(f"{owner}: cron has {len(cron):,} characters, and may have {_MAX_CRON:,}")
    line = _ALIASES.get(cron.strip().lower(), cron.strip())
    if line.startswith("@"):
        raise ConfigError(f"{owner}: cron {cron!r} is wrong{checks.suggestion(line, _ALIASES)}")
    schedule = Schedule(" ".join(line.split()), None, timezone or "UTC")
    try:
        schedule.after(0)
    except (CronSimError, StopIteration) as error:
        raise ConfigError(f"{owner}: cron {cron!r} is wrong: {str(error) or 'it never fires'}") from None
    # The last two come from the import system, through which zoneinfo looks for the name in tzdata.
    except (ZoneInfoNotFoundError, ValueError, OSError, TypeError, RecursionError):
        raise ConfigError(f"{owner}: there is no time zone {timezone!r}; use a name like 'Europe/Paris'") from None
    return schedule

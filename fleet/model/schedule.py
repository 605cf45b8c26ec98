"""When a scheduled task is next due."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from fleet.errors import ConfigError
from fleet.util import checks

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

    def after(self, ms: int) -> int:
        """The first tick later than this time. Intervals count from the Unix epoch, so all hosts agree."""
        if self.every_ms:
            return (ms // self.every_ms + 1) * self.every_ms
        from cronsim import CronSim

        assert self.cron
        zone = ZoneInfo(self.timezone)
        now = datetime.fromtimestamp(ms // 1000, zone)
        wall_clock = CronSim(self.cron, now.replace(tzinfo=None))
        # When the clocks change, a line for every hour follows real time. Any other line names wall-clock times,
        # and fires once for each.
        if len(wall_clock.hours) == 24:
            # cronsim follows real time only where the hour is written as a star.
            fields = self.cron.split()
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


def make_schedule(owner: str, cron: str | None, every: float | None, timezone: str | None) -> Schedule | None:
    if cron and every:
        raise ConfigError(f"{owner} has both cron and every; choose one")
    if not cron:
        if timezone:
            raise ConfigError(f"{owner} has a timezone, which only goes with cron")
        return Schedule(None, round(every * 1000), "UTC") if every else None
    from cronsim import CronSimError

    line = _ALIASES.get(cron.strip().lower(), cron.strip())
    if line.startswith("@"):
        raise ConfigError(f"{owner}: cron {cron!r} is wrong{checks.suggestion(line, _ALIASES)}")
    schedule = Schedule(" ".join(line.split()), None, timezone or "UTC")
    try:
        schedule.after(0)
    except (CronSimError, StopIteration) as error:
        raise ConfigError(f"{owner}: cron {cron!r} is wrong: {str(error) or 'it never fires'}") from None
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ConfigError(f"{owner}: there is no time zone {timezone!r}; use a name like 'Europe/Paris'") from None
    return schedule

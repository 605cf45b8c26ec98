"""Cron lines, time zones and clock changes."""

from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest

from fleet import ConfigError, Fleet

pytestmark = pytest.mark.compat

PARIS = ZoneInfo("Europe/Paris")
SPRING, AUTUMN = datetime(2026, 3, 29, 1, 5, tzinfo=PARIS), datetime(2026, 10, 25, 1, 5, tzinfo=PARIS)


@pytest.fixture
def ticks(fleet_harness):
    """The times on the wall at which a task has run, when the clock moves in steps of five minutes."""

    def run(cron, zone, start, hours):
        app, fired = Fleet("memory://"), []
        app.profile("main", budget=1).task(lambda: None, name="job", cron=cron, timezone=zone)
        harness = fleet_harness(app, now=start)
        for _ in range(hours * 12):
            harness.advance(300)
            fired += [f"{harness.now.astimezone(start.tzinfo):%H:%M}"] * harness.drain()
        return " ".join(fired)

    return run


@pytest.mark.parametrize(
    ("cron", "start", "expected"),
    [
        ("*/30 2 * * *", SPRING, "03:00"),
        ("*/30 2 * * *", AUTUMN, "02:00 02:30"),
        ("*/30 2 * * *", AUTUMN.replace(hour=2, fold=1), ""),
        ("*/30 2,3 * * *", SPRING, "03:00 03:30"),
        ("15 30 2 * * *", SPRING, "03:00"),
        ("0 30 2 * * *", AUTUMN, "02:30"),
        ("0 */2 * * *", SPRING, "03:00 04:00"),
        ("0 */2 * * *", AUTUMN, "02:00"),
        ("30 * * * *", SPRING, "01:30 03:30 04:30"),
        ("0 30 * * * *", AUTUMN, "01:30 02:30 02:30"),
        ("30 0-23 * * *", AUTUMN, "01:30 02:30 02:30"),
    ],
)
def test_when_the_clocks_change(ticks, cron, start, expected):
    assert ticks(cron, "Europe/Paris", start, hours=3) == expected


def test_a_midnight_that_is_skipped(ticks):
    santiago = ZoneInfo("America/Santiago")
    assert ticks("@midnight", santiago, datetime(2026, 9, 5, 23, 30, tzinfo=santiago), hours=1) == "01:00"


@pytest.mark.parametrize(("cron", "zone"), [("@midnight", PARIS), ("@annually", UTC), ("@Daily", PARIS)])
def test_names_and_zone_objects(ticks, cron, zone):
    assert ticks(cron, zone, datetime(2026, 12, 31, 23, 30, tzinfo=zone), hours=1) == "00:00"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cron": "@midnite"}, "did you mean '@midnight'"),
        ({"cron": "@daily", "timezone": timezone(timedelta(hours=2))}, "use a name like 'Europe/Paris'"),
        ({"cron": "@daily", "timezone": 2}, "timezone must be"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ConfigError, match=message):
        Fleet("memory://").profile("main", budget=1).task(lambda: None, name="job", **options)


def test_a_host_with_no_time_zone_files(project):
    project.load("app.profile('main', budget=1).task(print, cron='@daily', timezone='Europe/Paris')")
    done = project.run("python", "tasks.py", PYTHONTZPATH="")
    assert done.returncode == 0, done.stderr

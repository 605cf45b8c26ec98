"""What users type: durations, sizes, times, numbers, ids, cursors and cron lines."""

from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from fractions import Fraction

import click
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from fleet import ConfigError, EncodeError, JobNotFound
from fleet.admin.search import _read_cursor, _write_cursor
from fleet.cli import parsing
from fleet.client.job import split_id
from fleet.model.job_options import CHOSEN_ID, JobOptions, job_options, label, read_label
from fleet.model.job_query import JobFilters, job_query
from fleet.model.schedule import Schedule, make_schedule
from fleet.model.settings import PROFILE_CHECKS, TaskOptions, profile_settings, task_settings
from fleet.store import formats
from fleet.util import checks
from tests.fuzz.inputs import fuzz, parsed, texts

NOW_MS = 1_800_000_000_000
DEAD = job_query("main", "dead")
POSITIONS = ["1 ", "2 17", "1 1800000000000.5 4fT0aZ81bQw3Lk 3", "3 -1.5e+15 a~1 "]


@fuzz
@given(texts("500ms", "30 s", "1.5m", "2H", "14d", "-.5", "12"))
@example("9" * 400)
@example("1" * 100_000 + "x")
@example("1" + " " * 100_000 + "x")
def test_durations(text):
    seconds = parsed(parsing.duration, text, click.BadParameter)
    assert "duration" in str(seconds) if isinstance(seconds, Exception) else abs(seconds) <= checks.MAX_SECONDS


@fuzz
@given(st.integers(0, 999).map(lambda ms: ms / 1000) | st.integers(0, checks.MAX_SECONDS))
@example(1_234_567)
def test_a_duration_that_is_shown_can_be_typed(seconds):
    assert parsing.duration(checks.show_duration(seconds)) == pytest.approx(seconds, rel=1e-12)


@fuzz
@given(texts("500MB", "2 GiB", "1.5g", "64k"))
@example("9" * 400 + "g")
@example("0.0001k")
@example("1" * 100_000)
def test_sizes(text):
    size = parsed(parsing.size, text, click.BadParameter)
    assert "size" in str(size) if isinstance(size, Exception) else size > 0


@fuzz
@given(texts("2027-01-03", "2027-01-03 14:00 UTC", "2027-01-03t14:00:01.5+02:00", "9998-12-31 23:59-23:59", "2h"))
def test_times(text):
    query = parsed(lambda since: job_query("main", since=since), text, ConfigError)
    if isinstance(query, ConfigError):
        assert str(query).startswith("since must be")
    elif isinstance(query.since, datetime):
        assert job_query("main", since=query.since.isoformat()).since == query.since.astimezone(UTC)
    else:
        assert datetime.now(UTC) - timedelta(seconds=query.since)


@fuzz
@given(texts("vision:4fT0aZ81bQw3Lk", " Hooks:import-42:a~17 "))
def test_job_ids(text):
    if isinstance(parts := parsed(split_id, text, JobNotFound), JobNotFound):
        assert "is not a job id" in str(parts)
    else:
        assert CHOSEN_ID.fullmatch(parts[1].partition("~")[0])
        assert formats.job_id(*parts).lower() == text.strip().lower()
    parsed(lambda typed: job_query("vision", id=typed), text, ConfigError)


@fuzz
@given(st.text(st.characters(codec=None), min_size=1))
def test_any_key_is_one_word_and_comes_back(key):
    stored = label("key", key)
    assert (read_label(stored), set(stored) & set(" \n/{+=@"), stored.isascii()) == (key, set(), True)


@fuzz
@given(
    texts(*(_write_cursor(DEAD, position, "a") for position in POSITIONS))
    | texts(*POSITIONS).map(lambda position: _write_cursor(DEAD, position.encode(errors="replace").decode()) or "")
)
def test_cursors(cursor):
    if isinstance(place := parsed(lambda text: _read_cursor(DEAD, text), cursor, ConfigError), ConfigError):
        assert "is not a cursor" in str(place)
    else:
        assert _read_cursor(DEAD, _write_cursor(DEAD, *place)) == place


@fuzz
@given(
    texts("*/5 9-17 * * mon-fri", "0 0 L 2 *", "30 2 * 3 0#5", "0 0 LW * 5L", "*/7 * * * * *", "@daily"),
    st.sampled_from([None, "Europe/Paris", "Australia/Lord_Howe", "Pacific/Apia"]),
)
def test_cron_lines(cron, zone):
    schedule = parsed(lambda text: task_settings("a", {"cron": text, "timezone": zone}).schedule, cron, ConfigError)
    if isinstance(schedule, ConfigError):
        assert "cron" in str(schedule)
    else:
        assert Schedule.parse(str(schedule).encode().decode()) == schedule
        assert schedule.after(NOW_MS) > NOW_MS


@fuzz
@given(texts("Europe/Paris", "UTC", "Etc/GMT+3", "__init__"))
@example("a/" * 1000 + "b")
@example("__init__/a")
def test_time_zones(zone):
    schedule = parsed(lambda text: make_schedule("it", "@daily", None, text), zone, ConfigError)
    if isinstance(schedule, ConfigError):
        assert "time zone" in str(schedule)
    else:
        assert Schedule.parse(str(schedule)) == schedule


ODD_VALUES = [
    *(None, True, 0, -1, 2**64, 10**400, -(10**400), 1e308, -1e308, float("inf"), float("-inf"), float("nan")),
    *(Decimal("NaN"), Decimal("sNaN"), Decimal("1e999999"), Fraction(1, 3), 1j, "", "x", "\udcff", b"x", [], [[]], {}),
    *(timedelta.max, timedelta.min, datetime(2027, 1, 1), datetime.min.replace(tzinfo=UTC)),
    *(datetime.max.replace(tzinfo=timezone(timedelta(hours=hours))) for hours in (0, -12)),
]


@pytest.mark.filterwarnings("ignore::fleet.FleetWarning")
@pytest.mark.parametrize(
    ("check", "names"),
    [
        (job_options, JobOptions.__annotations__),
        (lambda given: job_query("main", **given), JobFilters.__annotations__),
        (lambda given: task_settings("a", given), TaskOptions.__annotations__),
        (lambda given: profile_settings("main", given.pop("budget", 1), given), PROFILE_CHECKS),
    ],
    ids=["job", "search", "task", "profile"],
)
def test_any_value_of_any_option_is_taken_or_refused_by_name(check, names):
    for name in names:
        for value in (*ODD_VALUES, *({"tokens": each} for each in ODD_VALUES)):
            try:
                check({name: value})
            except (ConfigError, EncodeError) as error:
                assert name in str(error)

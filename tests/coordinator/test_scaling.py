"""The scaling policy, which is pure."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet import ConfigError, ProfileMetrics, Scaling
from fleet.coordinator.last_worker import LastWorker
from fleet.coordinator.load import Load
from fleet.coordinator.needed_slots import Usage
from fleet.coordinator.scaling import Trend, desired_workers, inherited
from fleet.model.histogram import bucket, percentiles
from fleet.model.metrics import QuotaUse
from fleet.store.measuring import Domain, Due, JobMix

BACKLOG = Domain(queued=1_000_000, ready=1_000_000)
AMPLE = {"budget": 1000}
HEAVY, BATCHES, COSTLY = JobMix(weight=8), JobMix(jobs=32), JobMix(cost={"tokens": 100})


def tokens(used):
    return {"budget": 1000, "quotas": {"tokens": QuotaUse(60_000, 60, used)}}


def load(domain, metrics=None, scaling=None, **fields):
    domains = domain if isinstance(domain, dict) else {"": domain}
    profile = ProfileMetrics(**{"name": "main", "budget": 8, "max_queue": None, "lease": 30} | (metrics or {}))
    return Load(profile, Scaling(**scaling or {}), domains, **{"last_slots": 4} | fields)


def with_workers(count, **fields):
    return Domain(workers=count, slots=4 * count, accepting=count, accepting_slots=4 * count, **fields)


def due(*groups, **fields):
    return Domain(due_soon=sum(group[2] for group in groups), due=tuple(Due(*group) for group in groups), **fields)


def follow(loads, trend=None):
    """The desired workers after each of these, a second apart."""
    trends, seen = {"": trend} if trend else {}, []
    for second, each in enumerate(loads):
        trends = desired_workers(each._replace(now=second), trends)
        seen.append(trends[""].desired)
    return seen


@pytest.mark.parametrize(
    ("given_load", "desired"),
    [
        (load(Domain()), 0),
        (load(BACKLOG), 2),
        (load(BACKLOG, duration=0.00001), 2),
        (load(Domain(running=1), duration=3600, last_slots=1), 1),
        (load(Domain(due_soon=1)), 1),
        (load(Domain(active=1), duration=0.002), 1),
        (load(BACKLOG._replace(running=4), {"budget": 100, "rate": 10}, duration=60), 25),
        (load(BACKLOG, {"paused": True}), 0),
        (load(BACKLOG._replace(running=1), {"paused": True}), 1),
        (load(BACKLOG, {"breaker": "open"}), 0),
        (load(BACKLOG, {"breaker": "half-open"}), 1),
        (load(BACKLOG, {"holders": 4}), 1),
        (load(BACKLOG, {"budget": 1000, "rate": 10}, duration=2), 5),
        (load(Domain(1, 1_000_000, 0), {"budget": 1000, "capped_keys": 1}, duration=1, missed_rate=500), 1),
        (load(Domain(running=40), AMPLE, duration=0.4), 13),
        (load(Domain(0, 400, 400), AMPLE, {"target_wait": 10}, duration=0.2), 2),
        (load(Domain(0, 400, 400), AMPLE, duration=1, startup=30), 10),
        (load(Domain(0, 10, 10), AMPLE | {"pending": 390}, duration=1, startup=30), 10),
        (load(Domain(4, 40, 40), AMPLE, duration=3600, startup=30), 11),
        (load(BACKLOG._replace(mix=HEAVY), {"budget": 80}, last_slots=2), 5),
        (load(BACKLOG._replace(mix=HEAVY), {"budget": 80, "holders": 48}, last_slots=2), 2),
        (load(Domain(0, 64, 64, mix=BATCHES), last_slots=1), 2),
        (load(Domain(0, 3200, 3200, mix=BATCHES), AMPLE, duration=0.4), 10),
        (load(BACKLOG._replace(mix=COSTLY), tokens(60_000), duration=2), 5),
        (load(BACKLOG._replace(mix=COSTLY), tokens(58_000), duration=2), 10),
        (load(BACKLOG._replace(mix=JobMix(cost={"tokens": 0})), tokens(60_000), duration=2), 250),
        (load(BACKLOG, AMPLE | {"throttled_for": 5}, now=100, throttled_until=105), 1),
        (load(with_workers(3, queued=999, ready=999), AMPLE, duration=2, now=110, throttled_until=105), 3),
        (load(with_workers(3, queued=999, ready=999), AMPLE, duration=2, now=120, throttled_until=105), 250),
        (load(Domain(), scaling={"min_workers": 3}), 3),
        (load(BACKLOG, AMPLE, {"max_workers": 7}), 7),
        (load(BACKLOG._replace(workers=1, accepting=1, accepting_slots=1), duration=1), 8),
        (load(BACKLOG, scaling={"worker_slots": 2}), 4),
        # Those that drain have no say in the slots of a worker.
        (load(BACKLOG._replace(workers=9, slots=12, accepting=1, accepting_slots=4), duration=1), 2),
        # The first start, when nothing is known.
        (load(BACKLOG, AMPLE, last_slots=None), 8),
        (load(Domain(0, 3, 3), AMPLE, last_slots=None), 3),
        (load(BACKLOG, {"budget": 2}, last_slots=None), 2),
        (load(BACKLOG, AMPLE), 8),
        # Jobs that fall due, at once and over 20 s.
        (load(due((20, 20, 3000)), AMPLE, duration=0.1), 75),
        (load(due(*((at, at + 2, 300) for at in range(0, 20, 2))), AMPLE, duration=0.1), 4),
        (load(due((1, 9, 10), (10, 10, 400), (11, 29, 10)), AMPLE, duration=0.1), 10),
        (load(due((0, 20, 40)), AMPLE, duration=600), 10),
        (load(due((-900, -60, 400)), AMPLE, duration=1, startup=30), 10),
        (load(due((20, 20, 3200), mix=BATCHES), AMPLE, duration=0.4), 10),
        (load(due((20, 20, 3000)), AMPLE), 8),
    ],
)
def test_desired_workers(given_load, desired):
    assert desired_workers(given_load, {})[""].desired == desired


@pytest.mark.parametrize("duration", [0.01, None])
def test_a_backlog_of_short_jobs_adds_no_worker_however_old_it_is(duration):
    domain = with_workers(3, running=12, queued=1000, ready=1000, newest_running=0.005)
    before = Trend(3, usage=Usage(-1), last=LastWorker(-1, -1, has_started=True))
    assert follow([load(domain, AMPLE, duration=duration, startup=3, oldest_waiting=5)], before) == [3]


@pytest.mark.parametrize("duration", [0.01, None])
def test_jobs_that_turn_out_slow_get_four_times_the_workers_at_most(duration):
    domain = with_workers(3, running=12, queued=1000, ready=1000, newest_running=60)
    slow = load(domain, AMPLE, duration=duration, startup=3, oldest_running=60)
    assert follow([slow], Trend(3, usage=Usage(0, 12, 12, 12))) == [12]


@pytest.mark.parametrize(("jobs", "desired"), [(5, [5, 2]), (500, [8, 8])])
def test_the_first_guess_is_cut_to_what_the_jobs_can_use_once_a_worker_reports(jobs, desired):
    unknown = load(Domain(queued=jobs, ready=jobs), AMPLE, last_slots=None)
    assert follow([unknown, load(with_workers(1, queued=jobs, ready=jobs), AMPLE)]) == desired


def test_it_rises_at_once_and_falls_after_the_cool_down():
    running = [8, 0, 0, 8, 5, 5, 5, 5, 1, 0, 0, 0, 0]
    loads = [load(Domain(running=count), scaling={"cooldown": 3}) for count in [1, *running]]
    assert follow(loads) == [1] + [2] * 11 + [0] * 2


@pytest.mark.parametrize(
    ("scaling", "startup", "kept"), [({}, 0, 3), ({}, 20, 20), ({"cooldown": 40}, 20, 40), ({"cooldown": 5}, 20, 20)]
)
def test_the_workers_of_a_burst_stay_for_a_start_up_or_the_cool_down(scaling, startup, kept):
    quiet, burst = (load(Domain(running=count), AMPLE, scaling, startup=startup) for count in (1, 40))
    assert follow([quiet, burst] + [quiet] * 60) == [1] + [10] * (kept + 1) + [1] * (60 - kept)


def test_workers_that_are_half_used_do_not_stay():
    half = load(with_workers(100, running=196), AMPLE, duration=1)
    assert follow([half] * 5, inherited(100, 0))[-1] == 62


def test_steady_traffic_is_remembered_while_nothing_waits_or_runs():
    busy, idle = (load(with_workers(13, running=count), AMPLE, duration=1) for count in (40, 0))
    assert follow([busy] * 900 + [idle] * 10)[-11:] == [13] * 11


def test_jobs_that_are_turned_away_count_as_load():
    full = load(with_workers(1, running=4, queued=5, ready=5), AMPLE, duration=0.1, startup=30)
    assert follow([full] * 300)[-1] == 2
    assert follow([full._replace(missed_rate=400)] * 300)[-1] == 4


def test_one_flood_of_jobs_that_are_turned_away_is_soon_forgotten():
    busy = load(with_workers(3, running=10, queued=2, ready=2), AMPLE, duration=10, startup=30)
    seen = follow([busy] * 600 + [busy._replace(missed_rate=20_000)] + [busy] * 100)
    assert max(seen[600:]) <= seen[599] + 1


def test_long_jobs_get_no_spare_workers_while_no_more_come():
    domain = Domain(running=100, accepting=100, accepting_slots=100, newest_running=60)
    assert max(follow([load(domain, AMPLE, duration=3600)] * 1000)) == 100


def test_a_new_leader_does_not_take_a_burst_for_steady_traffic():
    burst, quiet = (load(Domain(running=count), AMPLE, duration=1) for count in (400, 4))
    assert follow([burst] + [quiet] * 10, inherited(100, 0))[-1] <= 3


def test_jobs_that_fall_due_all_the_time_are_not_counted_twice():
    steady = load(due((0, 30, 1200), running=40), AMPLE, duration=1)
    assert follow([steady] * 1500)[-1] < 15


@pytest.mark.parametrize("starting", [Domain(), with_workers(1, loading=1)], ids=["launching", "loading"])
def test_a_worker_that_is_starting_is_kept_though_its_job_has_gone(starting):
    asked = [load(Domain(queued=1, ready=1))]
    assert follow(asked + [load(starting)] * 200 + [load(with_workers(1))] * 30) == [1] * 230 + [0]
    assert follow(asked + [load(starting)] * 1000)[-1] == 0, "one that never comes is given up"


def test_a_worker_that_missed_its_job_and_so_has_not_loaded_waits_for_the_next():
    domains = [Domain(queued=1, ready=1), Domain()] + [with_workers(1)] * 50
    assert follow([load(each, startup=2) for each in domains])[-1] == 1


@pytest.mark.parametrize(("worked", "stays"), [(1, 30), (100, 50), (3000, 230)])
def test_the_last_worker_stays_longer_after_more_work(worked, stays):
    loads = [load(with_workers(1, running=count), startup=10) for count in [1] * worked + [0] * 300]
    assert sum(follow(loads)[worked - 1 :]) == stays


@pytest.mark.parametrize("limit", [{"holders": 4}, {"throttled_for": 1}])
def test_limits_that_come_and_go_cause_no_flapping(limit):
    free, held = load(BACKLOG), load(BACKLOG, limit, throttled_until=limit.get("throttled_for", 0) * 99)
    assert follow(([free] + [held] * 10) * 3) == [2] * 33


def test_domains_share_the_budget_and_each_gets_a_worker():
    trends = desired_workers(load({"": BACKLOG, "canary": BACKLOG, "laptop": Domain(0, 1, 1)}, {"budget": 17}), {})
    assert {name: trend.desired for name, trend in trends.items()} == {"": 2, "canary": 2, "laptop": 1}
    trends = desired_workers(load({"": BACKLOG, "canary": BACKLOG}, {"budget": 1}), {})
    assert [trend.desired for trend in trends.values()] == [1, 1]


@given(
    budget=st.integers(1, 100),
    running=st.integers(0, 100),
    ready=st.integers(0, 10**6),
    due=st.integers(0, 100),
    slots=st.integers(1, 40),
    before=st.integers(0, 200),
    missed=st.floats(0, 10**5),
    startup=st.floats(0, 1000),
    duration=st.none() | st.floats(0, 10**4),
)
def test_it_never_passes_the_budget_and_is_zero_only_when_idle(
    budget, running, ready, due, slots, before, missed, startup, duration
):
    domain = Domain(running, ready, ready, due)
    given_load = load(
        domain, {"budget": budget}, last_slots=slots, missed_rate=missed, startup=startup, duration=duration
    )
    desired = desired_workers(given_load, {"": inherited(before, 0)})[""].desired
    assert math.ceil(running / slots) <= desired <= math.ceil(max(budget, running) / slots)
    assert desired or not (running or ready or due)


@given(st.lists(st.integers(1, 10**11), min_size=1))
def test_percentiles_are_within_their_stated_error(microseconds):
    counts = {index: list(map(bucket, microseconds)).count(index) for index in map(bucket, microseconds)}
    for share, found in zip((0.5, 0.99), percentiles(counts, (0.5, 0.99)), strict=True):
        assert found == pytest.approx(sorted(microseconds)[math.ceil(share * len(microseconds)) - 1] / 1e6, rel=0.045)


@pytest.mark.parametrize(
    "options", [{"min_workers": 5, "max_workers": 2}, {"low": 0.9}, {"cool_down": 1}, {"startup": -1}]
)
def test_bad_scaling_options(options):
    with pytest.raises(ConfigError):
        Scaling(**options)

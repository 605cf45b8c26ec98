"""Records that are damaged where they are stored, and then met by the real scripts."""

import contextlib

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from fleet import DecodeError, ScriptError
from fleet.admin import search
from fleet.model.job_query import job_query
from fleet.store import jobs, schedules, work, workers
from tests.fuzz.inputs import binaries, fuzz
from tests.support.stores import ERROR, fail

DETAILS = {"host": "h", "pid": 1, "state": "active", "executor": "thread", "running": 0, "jobs": []}


@pytest.fixture
def main(store):
    main = store(budget=10)
    for name, settle in [("dead", fail), ("retried", lambda claim: claim.retried(0, ERROR))]:
        main.offer([name])
        main.claim(0, [settle(main.claim()[0])])
    for name in "ab":
        main.put_schedule(name)
        main.maintain(heartbeat=work.WorkerRecord(name, 60, True, 1, True, DETAILS, ""))
    main.advance(5)
    yield main
    main.client.flushall()


def lists_workers(main):
    assert "b" in [each.name for each in main.run(workers.list_workers(main.keys))]


def lists_schedules(main):
    assert "b" in [each.id for each in main.run(schedules.page(main.keys, "", 10))]


def reads_outcomes(main):
    for answer in main.run(jobs.collect_up_to(main.keys, ["dead", "retried"], 0)).answers:
        assert type(answer) is bool or jobs.task_of_success(answer) != ""


def searches_errors(main):
    main.listed("unfinished", error="no")


def reads_metrics(main):
    with contextlib.suppress(DecodeError, ScriptError):
        main.metrics()


@pytest.mark.parametrize(
    ("key", "field", "check"),
    [
        ("workers", "/a", lists_workers),
        ("schedule_states", "a", lists_schedules),
        ("schedule_definitions", "a", lists_schedules),
        ("outcomes", "dead", reads_outcomes),
        ("attempts", "retried", searches_errors),
        ("state", "operator", reads_metrics),
        ("state", "declared", reads_metrics),
    ],
)
def test_a_damaged_record_hides_no_other(main, key, field, check):
    @fuzz
    @given(binaries(main.client.hget(main.keys.named(key), field)) | st.just(b""))
    @example(b"x")
    def damage(stored):
        main.client.hset(main.keys.named(key), field, stored)
        check(main)

    damage()


def test_work_goes_on_beside_damaged_records(main):
    for key, field in [("attempts", "retried"), ("schedule_definitions", "a")]:
        main.client.hset(main.keys.named(key), field, "x")
    summaries = main.keys.named("dead_summaries")
    main.client.hset(summaries, "dead", main.client.hget(summaries, "dead")[:-5])
    assert [cause.type for cause in main.run_admin(search.causes, job_query("main"))] == ["DecodeError"]
    main.claim(0, [main.claim()[0].retried(0, ERROR)])
    assert [tick.of.id for tick in main.take_ticks()] == ["b"]

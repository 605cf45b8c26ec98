"""What Redis stores about a job. A damaged record must cost that job at most, and no worker and no listing."""

from datetime import UTC, datetime, timedelta, timezone
from itertools import repeat

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from fleet import DecodeError, TaskFailed
from fleet.model import envelope
from fleet.model.records import ErrorInfo, State
from fleet.store import blobs, formats, outcomes
from fleet.store.keys import Keys
from tests.fuzz.inputs import JSON_PARTS, binaries, fuzz, parsed, trees
from tests.support.stores import ERROR

NOW_MS = 1_800_000_000_000
STAMP = b"%013x" % (NOW_MS * 1000)
ENTRIES = [
    b"//80%b a resize 0" % STAMP,
    b"eu/acme%%20inc/7f%b b~2 resize 39+8+tokens:1.5 due=%d made=%d step=main" % (STAMP, NOW_MS, NOW_MS),
]
LEASES = [b"17 running 17 %d w:1:abcd 0 3/1e+20 %b" % (NOW_MS, entry) for entry in ENTRIES]
ATTEMPTS = [b"2 1 0 1,checkpoint,refused=1~v1~ " + ERROR.to_bytes(), b"0 0 0 2 "]
OUTCOMES = [
    b"%d 0 %b" % (NOW_MS, settlement[3])
    for claim in map(formats.Claim, LEASES, repeat(None), ATTEMPTS)
    for settlement in (claim.succeeded(60, 5, b"\xc0"), claim.failed(ERROR, None))
]
HISTORY = b"".join(b"%d %d %d w:1:abcd %b\n" % (n, NOW_MS, NOW_MS + 5, ERROR.to_bytes()) for n in (1, 2))
APART = [
    {"headers": {"a": "b"}, "blob": "name", "bytes": 40_000},
    {"window": {"buffer": "a/k", "first": "7", "count": 2, "overlap": 1, "bytes": 9}},
    {"home": "main", "failure": "!failed main:a~1 a\n{}", "run": 2},
]


def is_described(info):
    """As the commands and the console need it."""
    texts = (info.error.type, info.error.message, info.error.traceback) if info.error else ()
    return all(type(text) is str for text in (info.id, info.task, *texts)) and info.submitted_at.tzinfo


@fuzz
@given(st.sampled_from(LEASES), st.text(), st.text(), st.binary(), st.integers(0, 10**12))
def test_a_report_comes_back_as_its_outcome(lease, kind, message, value, call_ms):
    claim, error = formats.Claim(lease, None, ATTEMPTS[0]), ErrorInfo(kind, message, message)
    for state, (*_, report) in [
        (State.SUCCEEDED, claim.succeeded(60, call_ms * 1000, value)),
        (State.FAILED, claim.failed(error, call_ms * 1000)),
    ]:
        info = claim.info("main", state, call_ms / 1000, error if state is State.FAILED else None)
        read = outcomes.read_outcome("main", claim.id.decode(), b"%d 0 %b" % (NOW_MS + call_ms, report))
        assert read == (info, b"" if info.error else value)


@fuzz
@given(binaries(*OUTCOMES))
@example(b"")
@example(OUTCOMES[1].replace(b'"no"', b"7"))
def test_outcomes(stored):
    info, _ = parsed(lambda each: outcomes.read_outcome("main", "a", each), stored)
    assert is_described(info) and info.finished_at and (info.error or info.state is State.SUCCEEDED)


@fuzz
@given(binaries(*LEASES), st.sampled_from([b"queued", b"running"]))
@example(b"", b"running")
def test_entries_and_leases(lease, state):
    assert is_described(parsed(lambda each: outcomes.read_inspection("main", "a", [state, each, None, 0], 0), lease))
    reply = {"records": [None] * 3, "attempts": None, "now_ms": 0, "trial_token": None}
    claims, *_ = parsed(lambda each: formats.read_claims(reply | {"leases": [LEASES[0], each, LEASES[1]]}), lease)
    assert (claims[0].id, claims[-1].id) == (b"a", b"b~2")


@fuzz
@given(binaries(*ATTEMPTS))
@example(b"x")
@example(b"1 0 0 0 {")
def test_attempts(stored):
    claim = parsed(lambda each: formats.Claim(LEASES[0], None, each), stored)
    assert claim.attempt >= 1 and claim.failed(ERROR, 1)
    assert is_described(claim.info("main", State.RUNNING, 0, None))


@fuzz
@given(binaries(HISTORY))
def test_the_history_of_attempts(stored):
    *_, last = parsed(outcomes.read_attempts, stored + b"\n" + HISTORY)
    assert (last.number, last.duration, last.error) == (2, 0.005, ERROR)


def fetch_from_an_empty_redis(stored):
    blobs.size_apart(stored)
    plan = blobs.read_arguments(Keys("fleet", "main"), [("b~2", stored)])
    try:
        command = next(plan)
        while True:
            command = plan.send([None] * (len(command.words) - 2) if command.words[0] == b"HMGET" else None)
    except StopIteration as end:
        return end.value


@fuzz
@given(
    binaries(*(ENTRIES[1] + envelope.join(fields, b"") for fields in APART))
    | trees(APART, JSON_PARTS).map(lambda fields: ENTRIES[1] + envelope.join(fields, b""))
)
@example(ENTRIES[1] + b'{"blob"\n')
def test_records_whose_arguments_are_apart(record):
    stored, is_apart = parsed(formats.read_record, record)
    if is_apart:
        parsed(fetch_from_an_empty_redis, stored)
    assert is_described(formats.Claim(LEASES[0], record, None).info("main", State.RUNNING, 0, None))


def test_a_worker_and_the_listings_outlive_damaged_records(project, server):
    tasks = project.load("""
        main = app.profile("main", budget=2, executor="thread")
        size = main.task(len)
        app.on("started")(lambda info: None)
    """)
    jobs = {name: tasks.size.options(id=name).submit("x" * 40_000) for name in ("envelope", "attempts", "outcome")}
    expired = tasks.size.options(id="expired", deadline=0.001).submit("")
    keys, redis = tasks.app.backend.keys("main"), server.client
    assert jobs["outcome"].cancel() and expired.wait(20).state == "expired"
    redis.hset(keys.named("jobs"), "envelope", redis.hget(keys.named("jobs"), "envelope").replace(b'":', b'"'))
    redis.hset(keys.named("attempts"), "attempts", "1 0 0 0 {")
    for name in ("outcome", "expired"):
        redis.hset(keys.named("outcomes"), name, redis.hget(keys.named("outcomes"), name).replace(b" - ", b" "))

    assert tasks.app.jobs("main", id="attempts", which="all")[0].error.message == "the job's stored error is damaged"
    project.burst()
    assert jobs["attempts"].result(20) == 40_000
    with pytest.raises(TaskFailed, match="envelope is damaged"):
        jobs["envelope"].result(20)
    with pytest.raises(DecodeError):
        jobs["envelope"].arguments()
    errors = {info.id: info.error and info.error.message for info in tasks.app.jobs("main", "all")}
    assert len(errors) == 4
    assert errors["main:outcome"] == errors["main:expired"] == "the job's stored outcome is damaged"


def test_a_job_that_is_due_at_the_end_of_time_can_be_listed(app):
    task = app.profile("main", budget=1).task(len)
    for zone in (UTC, timezone(timedelta(hours=-12))):
        task.options(at=datetime.max.replace(tzinfo=zone)).submit("")
    assert [info.due_at.year for info in app.jobs("main", "delayed")] == [9999, 9999]

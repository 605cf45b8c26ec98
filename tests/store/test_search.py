"""Searching for jobs, and acting on what is found, through the scripts."""

import random
import re
from datetime import UTC, datetime

import pytest

from fleet import ConfigError, ErrorInfo
from fleet.admin import search
from fleet.model.job_query import LISTS, job_query
from fleet.store import jobs
from tests.support.stores import ERROR, fail, ids, large, succeed


def take_step(backend, query, action, cursor):
    bulk = search.BulkAction(backend, query, action, cursor)
    return (yield from next(bulk.steps())), bulk.cursor


class Operator:
    """Runs the plans of fleet.admin.search on a Store."""

    def __init__(self, main):
        self.run = main.run_admin

    def pages(self, which, limit, **filters):
        cursor = None
        for _ in range(10_000):
            page = self.run(search.find_page, job_query("main", which, **filters), limit, cursor)
            assert len(page) <= limit
            yield [info.id.removeprefix("main:") for info in page]
            if (cursor := page.cursor) is None:
                return
        raise AssertionError("the pages do not end")

    def found(self, which="dead", limit=500, **filters):
        return [short_id for page in self.pages(which, limit, **filters) for short_id in page]

    def count(self, which="dead", **filters):
        return self.run(search.count, job_query("main", which, **filters))

    def causes(self, **filters):
        return self.run(search.causes, job_query("main", **filters))

    def steps(self, action, which="dead", **filters):
        query, cursor = self.run(search.pin, job_query("main", which, **filters)), None
        for _ in range(10_000):
            done, cursor = self.run(take_step, query, action, cursor)
            yield done
            if cursor is None:
                return
        raise AssertionError("the action does not end")

    def act(self, action, which="dead", **filters):
        return sum(self.steps(action, which, **filters))


def dead_letters(main, errors, **options):
    """One for each error, oldest first."""
    main.submit(len(errors), **options)
    left, made = list(errors), []
    while claims := main.claim(100, tasks=options.get("task", "a")):
        main.exchange(settle=[claim.failed(left.pop(0), 1) for claim in claims])
        made += ids(claims)
    return made


def messages(*texts, kind="ValueError"):
    return [ErrorInfo(kind, text, "Traceback: a frame") for text in texts]


@pytest.mark.parametrize("limit", [1, 4, 7, 40])
def test_pages_cover_every_outcome_once_newest_first(store, limit):
    main = store(budget=7)
    main.submit(40)
    ended = []
    while claims := main.claim(7):
        main.exchange(settle=[fail(claims[0]), *map(succeed, claims[1:])])
        ended += ids(claims)
    assert Operator(main).found("ended", limit) == ended[::-1]
    assert Operator(main).found("dead", limit) == ended[::7][::-1]
    assert all(Operator(main).pages("ended", limit)), "the last page has no cursor"


def test_each_list_has_the_jobs_that_its_count_stands_for(store):
    main = store(budget=10)
    operator, states = Operator(main), {}
    for state in ("succeeded", "failed", "late", "running", "stopping", "retried"):
        [states[state]] = main.submit()
    succeeded, failed, late, _, _, retried = main.claim(6)
    main.exchange(settle=[succeed(succeeded), fail(failed), late.expired(ERROR, 1), retried.retried(60, ERROR)])
    main.cancel(states["stopping"])
    main.acquire("holder")
    [states["unknown"]] = main.submit(task="other")
    assert not main.claim()
    [states["expired"]], [states["queued"]] = main.submit(deadline=1), main.submit(key="k")
    main.advance(5)
    main.maintain()
    expected = {
        "dead": "failed late",
        "failed": "failed",
        "expired": "late expired",
        "cancelled": "stopping",
        "succeeded": "succeeded",
        "ended": "succeeded failed late expired stopping",
        "unfinished": "running retried unknown queued",
        "running": "running stopping",
        "waiting": "retried unknown queued",
        "queued": "queued unknown",
        "delayed": "retried",
        "unknown": "unknown",
        "all": " ".join(states),
    }
    for which in LISTS:
        wanted = sorted(states[name] for name in expected.get(which, "").split())
        assert sorted(operator.found(which)) == sorted(operator.found(which, 1)) == wanted, which
        assert [each for each in sorted(states.values()) if operator.found(which, id=each)] == wanted, which
    metrics = main.metrics()
    assert (metrics.queued, metrics.delayed, metrics.dead) == (2, 1, 2)
    assert [name for name, job in states.items() if main.info(job).stopping] == ["stopping"]
    assert main.info(states["retried"]).due_at.timestamp() * 1000 == main.now - 5 + 60_000
    assert (main.info(states["queued"]).key, main.info(states["queued"]).due_at) == ("k", None)


@pytest.mark.parametrize("as_in_format_1", [False, True])
def test_filters_are_exact_and_add_up(store, as_in_format_1):
    main, made = store(budget=100), {}
    for task in ("a", "ab"):
        for key in ("acme", "acme2", "a%20b%2F%25", None):
            errors = messages("No ANSWER (50%) from [x]", 'caf\udce9 "é"', kind="Timeout")
            made[task, key] = dead_letters(main, errors, task=task, key=key)
    assert main.info(made["a", "a%20b%2F%25"][0]).key == "a b/%"
    if as_in_format_1:
        main.client.delete(main.keys.named("dead_summaries"))
        stored = main.client.hgetall(name := main.keys.named("outcomes"))
        main.client.hset(name, mapping={job: re.sub(rb" key=\S+", b"", each) for job, each in stored.items()})
    operator = Operator(main)
    assert operator.found(task="a", key="acme") == made["a", "acme"][::-1]
    assert operator.found(task="ab", key="a b/%", error="answer (50%) from [") == made["ab", "a%20b%2F%25"][:1]
    assert operator.count(error="timeout: no") == operator.count(error='"é"') == operator.count(task="a") == 8
    assert operator.count(error="a frame") == operator.count(key="acm") == operator.count(error=".") == 0
    assert operator.count("ended", key="acme2") == 4
    job = made["a", None][0]
    assert operator.found(id=f"main:{job}") == operator.found(id=job[:-1] + "*", error="answer", task="a") == [job]
    assert operator.found(id=job[:-1]) == operator.found(id=job, task="ab") == []


def test_times_bound_the_end_or_else_the_submit(store):
    main = store(budget=10)
    operator, dead, delayed = Operator(main), [], []
    for _ in range(3):
        dead += dead_letters(main, [ERROR])
        delayed += main.submit(delay=10**9)
        main.advance(3_600_000)
    between = datetime.fromtimestamp(main.now / 1000 - 9000, UTC)
    for which, made in (("dead", dead), ("delayed", delayed), ("unfinished", delayed)):
        assert operator.found(which, since="90m") == made[2:]
        assert operator.found(which, until="150m") == operator.found(which, until=between) == made[:1]
        assert operator.found(which, since=between.isoformat(), until=5400) == made[1:2]
        assert operator.found(which, since="90m", id=made[0]) == []
    with pytest.raises(ConfigError, match="since is later than until"):
        operator.count(since="1h", until="2h")


def test_a_job_that_waits_for_a_retry_is_found_by_its_last_error(store):
    main = store(budget=2)
    first, _, _ = main.submit(3)
    main.exchange(
        settle=[claim.retried(9, error) for claim, error in zip(main.claim(2), messages("x", "y"), strict=True)]
    )
    assert Operator(main).found("all", error="Error: x") == [first]


@pytest.mark.parametrize(("which", "options"), [("queued", {}), ("delayed", {"delay": 5000}), ("waiting", {})])
def test_no_page_misses_a_job_while_others_leave(store, which, options):
    main, chance = store(budget=1), random.Random(1)
    left = {job for key in (None, "B", "a") for job in main.submit(100, key=key, **options)}
    seen = []
    for page in Operator(main).pages(which, 17):
        seen += page
        for job in {*page[-3:], *chance.sample(sorted(left), 2)}:
            main.cancel(job)
            left.discard(job)
    assert left <= set(seen)
    assert which == "waiting" or len(seen) == len(set(seen))


def test_a_cursor_of_another_list_is_refused(store):
    main = store(budget=1)
    main.submit(2)
    cursor = Operator(main).run(search.find_page, job_query("main", "queued"), 1, None).cursor
    for wrong in (cursor, "0.0", "é"):
        with pytest.raises(ConfigError, match="is not a cursor"):
            Operator(main).run(search.find_page, job_query("main", "dead"), 1, wrong)


def test_dead_letters_are_grouped_by_cause(store):
    main = store(budget=100)
    timeouts = dead_letters(main, messages(*(f"no answer from 10.0.0.{n} after {n}s\nmore" for n in range(250))))
    statuses = [f"{status} Error for url: https://x.example/{n}" for status in (429, 429, 500) for n in (1, 2)]
    dead_letters(main, messages(*statuses, kind="HTTPError"))
    dead_letters(main, messages(*(f"user {'a' * n} is gone" for n in range(1, 31)), kind="LookupError"))
    dead_letters(main, messages(*(f"bad row {10**n} in " + "é " * 200 for n in range(3))), task="b")
    operator = Operator(main)
    causes = operator.causes()
    assert [(cause.count, cause.task, cause.type, cause.message) for cause in causes] == [
        (250, "a", "ValueError", "no answer from * after *"),
        (30, "a", "LookupError", "*"),
        (4, "a", "HTTPError", "429 Error for url: *"),
        (3, "b", "ValueError", "bad row * in é é é é ..."),
        (2, "a", "HTTPError", "500 Error for url: *"),
    ]
    assert causes[0].job_id == f"main:{timeouts[-1]}"
    assert [operator.count(cause=cause.id) for cause in causes] == [cause.count for cause in causes]
    assert operator.causes(task="b") == [causes[3]]


@pytest.mark.parametrize("twice", [False, True])
def test_a_retry_takes_the_oldest_first_and_each_job_once(store, twice):
    main = store(budget=100)
    wanted = dead_letters(main, [ERROR] * 230, key="k")
    others, main.twice, failed_again = dead_letters(main, [ERROR] * 3), twice, []
    counts = []
    for done in Operator(main).steps("retry", key="k"):
        counts.append(done)
        claims = main.claim(100)
        main.exchange(settle=list(map(fail, claims)))
        failed_again += ids(claims)
    assert failed_again == wanted
    assert (sum(counts), max(counts)) == (230, 50)
    assert Operator(main).act("discard", key="k") == 230
    assert Operator(main).found() == others[::-1]


def test_a_dead_letter_whose_work_runs_on_is_not_retried(store):
    main = store(budget=100)
    main.submit(60)
    claims = main.claim(60)
    main.exchange(
        settle=[claim.failed(ERROR, 1, b" keep_lease") for claim in claims[:55]] + list(map(fail, claims[55:]))
    )
    assert Operator(main).act("retry") == 5


@pytest.mark.parametrize("which", ["unfinished", "running"])
def test_a_cancel_spares_later_jobs_and_ends(store, which):
    main = store(budget=500)
    counted, later = main.submit(300), []
    for _ in range(3 if which == "running" else 1):
        main.claim(100)
    total = 0
    for done in Operator(main).steps("cancel", which):
        total += done
        later += main.submit()
        main.claim(1 if which == "running" else 0)
    assert total == 300
    assert sorted(main.listed("cancelled")) == sorted(counted)
    assert sorted(main.listed("unfinished")) == sorted(later)


def test_forgetting_takes_jobs_out_of_their_batches_and_leaves_nothing(store):
    main = store(budget=400)
    kept = [job for _ in range(2) for job in (main.submit(200, task="a"), main.submit(5, task="b"))[1]]
    main.submit(3, payload=large("x"))
    while claims := main.claim(250, tasks="a b"):
        main.exchange(settle=[fail(claim) if claim.kib else succeed(claim) for claim in claims])
    operator = Operator(main)
    assert operator.act("forget", "ended", task="a") == 403
    assert sorted(operator.found("ended")) == sorted(kept)
    assert operator.act("forget", "succeeded") == 10
    assert main.left_over() <= {"dedup", "dedup_times"}


def test_a_step_does_no_more_for_a_larger_backlog(store):
    main = store(budget=100)
    operator, costs = Operator(main), []
    for count in (1200, 1200):
        dead_letters(main, [ERROR] * count)
        main.submit(count, delay=1000)
        costs.append(
            [
                main.commands(lambda: operator.run(search.find_page, job_query("main", which, key="none"), 5, None, 1))  # noqa: B023
                for which in ("dead", "ended", "delayed")
            ]
        )
    assert all(later <= earlier + 20 for earlier, later in zip(*costs, strict=True)), "a place is found by halving"


def test_failed_attempts_are_kept_until_the_outcome_is_forgotten(store):
    main = store(budget=1)
    [job] = main.submit()

    def history():
        return [(each.number, each.error.type, each.duration) for each in main.run(jobs.attempts(main.keys, job))]

    for settle in (lambda claim: claim.retried(0, ERROR), lambda claim: claim.released(0), fail):
        [claim] = main.claim()
        main.advance(2000)
        main.exchange(settle=[settle(claim)])
    assert history() == [(1, "ValueError", 2)]
    main.revive(job)
    main.exchange(settle=[main.claim()[0].crashed(ErrorInfo("WorkerCrashed", "killed"))])
    main.claim()
    for _ in range(4):
        main.advance(10_000)
        main.maintain()
    assert history()[:3] == [(1, "ValueError", 2), (2, "ValueError", 2), (1, "WorkerCrashed", 0)]
    assert [each[:2] for each in history()[3:]] == [(2, "WorkerCrashed")]
    for _ in range(12):
        main.exchange(settle=[main.claim()[0].retried(0, ERROR)])
    main.exchange(settle=[succeed(main.claim()[0], keep=10)])
    assert [each[0] for each in history()] == list(range(5, 15))
    main.advance(10_000)
    main.maintain()
    assert history() == []


def test_outcomes_whose_time_is_up_are_not_counted_before_the_sweep(store):
    main = store(budget=3)
    lapsed, *_ = main.submit(3)
    first, second, third = main.claim(3)
    main.exchange(settle=[succeed(first, keep=1), succeed(second, keep=1), succeed(third)])
    main.advance(1000)
    assert (Operator(main).count("ended"), Operator(main).count("all", id=lapsed)) == (1, 0)

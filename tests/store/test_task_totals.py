"""What searches and each task's metrics are made from: totals by task and state, and an outcome's labels."""

import pytest

from fleet.store import profiles
from tests.support.stores import ERROR, fail, succeed


def totals(main):
    return main.run(profiles.task_totals(main.keys))


def test_each_outcome_is_counted_once_under_its_task_and_state(store):
    main = store(budget=10)
    main.twice = True
    main.submit(3), main.submit(3, task="b", key="k")
    *good, bad, retried = main.claim(10, tasks="a") + main.claim(10, tasks="b")
    main.exchange(settle=[*map(succeed, good), fail(bad), retried.retried(1, ERROR)])
    main.cancel(retried.id.decode())
    main.submit(task="c", deadline=1)
    main.advance(1)
    main.maintain()
    ended = {("a", "succeeded"): 3, ("b", "succeeded"): 1, ("b", "failed"): 1, ("b", "cancelled"): 1}
    assert totals(main) == ended | {("c", "expired"): 1}


def test_tasks_past_the_limit_are_counted_together(store):
    main = store(budget=1)
    main.client.hset(main.keys.named("task_totals"), mapping={f"old{n} failed": 0 for n in range(999)})
    for task in ("last", "extra", "last", "more", "extra"):
        main.cancel(*main.submit(task=task))
    main.submit(task="last")
    main.exchange(settle=map(fail, main.claim(tasks="last")))
    assert {name: count for name, count in totals(main).items() if count} == {
        ("last", "cancelled"): 2,
        ("last", "failed"): 1,
        ("*", "cancelled"): 3,
    }


@pytest.mark.parametrize("ended_by", ["worker", "script"])
@pytest.mark.parametrize(
    ("domain", "key", "labels"),
    [("", "", []), ("", "k", [b"key=k"]), ("canary", "k", [b"domain=canary", b"key=k"])],
)
def test_an_outcome_names_its_jobs_domain_and_key(store, ended_by, domain, key, labels):
    main = store(budget=1)
    [job] = main.submit(key=key, domains=[domain])
    main.cancel(job) if ended_by == "script" else main.exchange(settle=map(succeed, main.claim(domain=domain)))
    first_line = main.client.hget(main.keys.named("outcomes"), job).partition(b"\n")[0]
    assert (first_line.split()[10:], main.info(job).task) == (labels, "a")

"""What is accepted as a flow, and what is refused."""

import itertools

import pytest

from fleet import (
    BadArguments,
    ConfigError,
    EncodeError,
    Fleet,
    IdConflict,
    PayloadTooLarge,
    QueueFull,
    TaskFailed,
    Unavailable,
    group,
)
from fleet.store import flows as stored_flows
from fleet.transport.plans import plain
from tests.flows.conftest import declare, left_in


@pytest.mark.parametrize("max_queue", [1, 7])
def test_a_group_is_fed_in_as_the_queue_has_room_and_a_new_flow_is_shed_whole(app, max_queue):
    tasks = declare(app, max_queue=max_queue)
    job = group(tasks.add.step(n).then(tasks.check) for n in range(30)).then(tasks.total).submit()
    metrics = app.metrics()["near"]
    assert (metrics.queued, metrics.pending) == (max_queue, 30 - max_queue)
    with pytest.raises(QueueFull, match="the flow was shed"):
        group([tasks.add.step(100), tasks.check.step(100)]).submit()
    while app.run_one("near"):
        assert max(each.queued for each in app.metrics().values()) <= max_queue
    app.drain()
    assert (job.result(0), len(tasks.ran)) == (465, 61)


def test_nothing_runs_of_a_flow_whose_producer_dies_halfway(harness, monkeypatch):
    tasks, send, sent = declare(harness.app), stored_flows._send, []

    def dies_at_the_end(script, *arguments):
        sent.append(script)
        if script == "submit_flow":
            raise Unavailable("the producer has died")
        return send(script, *arguments)

    monkeypatch.setattr(stored_flows, "_MOST_NODES", 4)
    monkeypatch.setattr(stored_flows, "_send", dies_at_the_end)
    with pytest.raises(Unavailable):
        group(tasks.add.step(n) for n in range(10)).submit()
    assert ("store_flow" in sent, harness.drain()) == (True, 0)
    harness.advance(601)
    harness.drain()

    def stored():
        return (yield plain(b"KEYS", b"*flow*"))

    assert harness.app.backend.run(stored()) == []


def test_a_flow_with_an_id_is_submitted_once(tasks, server):
    flow = tasks.add.step(1).then(tasks.check).options(id="import-42")
    jobs = [flow.submit(), flow.submit()]
    tasks.app.drain()
    assert (flow.submit().result(0), jobs[0].id, jobs[0] == jobs[1], len(tasks.ran)) == (2, "near:import-42", True, 2)
    jobs[0].forget()
    assert left_in(server) == []
    tasks.add.options(id="import-42").submit(1)
    with pytest.raises(IdConflict, match="add"):
        flow.submit()


def test_mistakes_are_named_when_the_flow_is_built(tasks):
    add, other = tasks.add, Fleet("memory://").profile("near", budget=1).task(lambda: 1, name="one")
    by_value = tasks.far.task(lambda order: 1, name="by_value", key=lambda order: f"user-{order}")
    mistakes = {
        r"missing a required argument.*\.then\(add": (BadArguments, add.step),
        "too many positional": (BadArguments, lambda: add.step(1).then(add, 2, 3)),
        "argument 'by' of add": (EncodeError, lambda: add.step(1).then(add, object())),
        "takes a task": (BadArguments, lambda: add.step(1).then(len)),
        "has its arguments already": (BadArguments, lambda: add.step(1).then(add.step(2), 3)),
        "made of steps": (BadArguments, lambda: group([add])),
        "takes a list of steps": (BadArguments, lambda: group(add.step(1))),
        "depends on the value before it": (ConfigError, lambda: add.step(1).then(by_value)),
        "cannot have an id or a unique value": (ConfigError, lambda: add.options(unique="u").step(1)),
        "is for a whole flow": (ConfigError, lambda: add.step(1).options(deadline=1).then(add)),
        "has no option 'priority'": (ConfigError, lambda: add.step(1).options(priority=1)),
        "of one app": (ConfigError, lambda: group([add.step(1), other.step()])),
    }
    for message, (kind, build) in mistakes.items():
        with pytest.raises(kind, match=message):
            build()


def test_limits_are_met_at_once(tasks):
    step = nested = doubled = tasks.add.step(1)
    with pytest.raises(PayloadTooLarge, match="1,000,000 steps"):
        for _ in range(20):
            doubled = doubled.then(doubled)
    with pytest.raises(PayloadTooLarge, match="256 MiB together"):
        group(itertools.repeat(tasks.measure.step(b"x" * 1_000_000)))
    for _ in range(50):
        nested = group([nested.then(step)]).on_failure(tasks.tidy)
    with pytest.raises(PayloadTooLarge, match="nested 100 deep"):
        group([nested])
    job = nested.submit()
    tasks.app.drain()
    assert (job.result(0), job.steps().state) == ([2], "succeeded")


def test_a_task_that_returns_itself_for_ever_fails_at_the_limit(tasks, monkeypatch):
    monkeypatch.setattr("fleet.client.flows.MAX_RETURNS", 5)
    forever = tasks.near.task(lambda: forever.step(), name="forever")
    job = forever.submit()
    assert tasks.app.drain() == 6
    with pytest.raises(TaskFailed, match="from within 5 others"):
        job.result(0)


def test_a_step_gets_past_a_queue_that_is_full_of_what_waits_for_it(app):
    tasks = declare(app, max_queue=3)
    window = tasks.near.window(lambda window: tasks.check.step(1).then(tasks.add), name="window", max_items=1, quiet=1)
    window.add("key", 0)
    app.run_one("near")
    for item in range(3):
        window.add("key", item)
    app.drain()
    assert tasks.ran == [("check", 1), ("add", 1)] * 4

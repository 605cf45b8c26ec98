"""Who is woken, and when."""

from itertools import takewhile

import pytest

from tests.support.servers import until
from tests.support.stores import succeed


def wake_ups(main, action):
    with main.client.pubsub() as listener:
        listener.ssubscribe(main.keys.wake)
        listener.get_message(timeout=5)
        action()
        main.client.spublish(main.keys.wake, "end")
        return len(list(iter(lambda: listener.get_message(timeout=5)["data"], b"end")))


def test_workers_are_woken_when_and_only_when_they_could_start_something(store):
    main = store(budget=2)
    assert wake_ups(main, main.submit) == 1
    assert wake_ups(main, lambda: main.submit(10)) == 0
    claims = main.claim(2)
    assert wake_ups(main, lambda: claims.extend(main.claim(1, [succeed(claims.pop())]))) == 0
    assert wake_ups(main, lambda: main.exchange(settle=[succeed(claims.pop())])) == 1
    assert wake_ups(main, lambda: main.submit(domains=["canary"])) == 1
    assert wake_ups(main, lambda: main.submit(delay=500)) == 1
    assert wake_ups(main, lambda: main.submit(delay=900)) == 0


def woken(main, action, listening="xyz"):
    """The workers that the action woke on their own channels, and "all" for the common one."""
    names = {main.keys.wake_token("", name): name for name in listening} | {main.keys.wake: "all"}
    with main.client.pubsub() as listener:
        listener.ssubscribe(*names)
        for _ in names:
            listener.get_message(timeout=5)
        action()
        main.client.spublish(main.keys.wake, "end")
        messages = takewhile(
            lambda message: message["data"] != b"end", iter(lambda: listener.get_message(timeout=5), 0)
        )
        return [names[message["channel"]] for message in messages]


@pytest.mark.parametrize("options", [{}, {"key": "k"}])
def test_a_new_job_wakes_one_worker_and_the_wake_token_reaches_one_that_can_run_it(store, options):
    main = store(budget=8)
    main.exchange(0, slots=4, worker="x")
    for name in ("gone", "y", "z"):
        main.exchange(1, worker=name)
    assert woken(main, lambda: main.submit(**options)) == ["y"]
    assert woken(main, lambda: main.submit(2, **options)) == []
    assert woken(main, lambda: main.exchange(0, worker="y", wake_token=True)) == ["z", "x"]
    assert woken(main, lambda: main.exchange(1, worker="z", wake_token=True)) == ["all"]
    assert main.exchange(0, slots=4, worker="x", wake_token=True).keeps_wake_token
    assert woken(main, lambda: main.exchange(4, worker="x", wake_token=True, tasks="other")) == ["all"]


def test_a_worker_that_the_budget_turns_away_keeps_the_wake_token(store):
    main = store(budget=1)
    main.submit()
    main.claim()
    for name in "xyz":
        main.exchange(1, worker=name)
    assert woken(main, main.submit) == ["x"]
    replies = []
    assert woken(main, lambda: replies.append(main.exchange(1, worker="x", wake_token=True))) == []
    assert replies[0].keeps_wake_token


def test_a_worker_with_no_child_passes_the_wake_token_to_one_that_has(store):
    main = store(budget=8)
    for name in "xy":
        main.exchange(1, worker=name)
    assert woken(main, main.submit) == ["x"]
    assert woken(main, lambda: main.exchange(0, slots=3, worker="x", wake_token=True)) == ["y"]


def test_a_job_that_nobody_knows_does_not_make_others_wake_everybody(store):
    main = store(budget=8)
    main.submit(task="typo")
    for name in "xy":
        main.exchange(1, worker=name)
    assert woken(main, main.submit) == ["x"]
    assert woken(main, lambda: main.exchange(1, worker="x", wake_token=True)) == []


def test_real_workers_hand_a_burst_on_without_a_poll(project, server):
    tasks = project.load(
        """
        @app.profile("main", budget=6, lease=3600, executor="thread").task
        def job():
            note("ran")
            hold()
        """
    )
    for _ in range(3):
        project.worker("--slots", 2, "--poll-interval", "1h")
    until(lambda: server.client.zcard("fleet:{main}:idle") == len(server.client.pubsub_shardchannels("*wake:*")) == 3)
    for _ in range(6):
        tasks.job.submit()
    assert len({note.pid for note in project.noted("ran", 6)}) == 3

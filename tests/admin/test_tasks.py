"""Counts and durations for each task, and the times of schedules."""

import json

from click.testing import CliRunner

from fleet.cli.main import main as cli
from fleet.model.histogram import Timings
from fleet.model.schedule import Schedule
from fleet.store import measuring, task_metrics
from fleet.store.task_metrics import TaskMetrics
from tests.support.stores import succeed


def report(main, **calls_us):
    timings = Timings()
    for task, each in calls_us.items():
        timings.calls_us[task.encode()] += each
    main.exchange(timings=timings.take())


def test_the_command_lists_what_each_task_did(app, server):
    def fleet(*arguments):
        return CliRunner().invoke(cli, ["tasks", "list", *arguments, "--url", server.url])

    assert fleet().stdout == "No job has run or ended yet.\n"
    vision = app.profile("vision", budget=2)
    invert = vision.task(lambda number: 1 / number, name="shop:invert", retries=1, retry_delay=0)
    invert.submit_many([(1,), (2,), (0,)])
    vision.submit("absent").cancel()
    app.profile("mail", budget=1).task(lambda: 1, name="send").submit()
    app.drain()

    absent, inverted = json.loads(fleet("Vision", "--json").stdout)
    assert (absent["profile"], absent["cancelled"], absent["calls"], absent["call_mean"]) == ("vision", 1, 0, None)
    assert [inverted[name] for name in ("task", "succeeded", "failed", "calls")] == ["shop:invert", 2, 1, 4]
    assert inverted["call_mean"] == inverted["call_seconds"] / 4
    assert [line.split()[:7] for line in fleet().stdout.splitlines()] == [
        ["PROFILE", "TASK", "SUCCEEDED", "FAILED", "EXPIRED", "CANCELLED", "CALLS"],
        ["mail", "send", "1", "0", "0", "0", "1"],
        ["vision", "absent", "0", "0", "0", "1", "0"],
        ["vision", "shop:invert", "2", "1", "0", "0", "4"],
    ]
    misspelt = fleet("vison")
    assert (misspelt.exit_code, "did you mean 'vision'" in misspelt.stderr) == (1, True)


def test_the_first_tasks_keep_their_own_durations_and_the_rest_are_summed(store):
    main = store(budget=1)
    main.twice = True
    report(main, **{f"t{number:03}": [1_000_000] for number in range(249)})
    for _ in range(2):
        report(main, last=[1_000_000, 3_000_000], extra=[500_000], t000=[1_000_000], more=[1_500_000])
    others, last, first, *rest = main.run(task_metrics.of_tasks(main.keys))
    assert others == TaskMetrics("*", calls=4, call_seconds=4, call_mean=1)
    assert last == TaskMetrics("last", calls=4, call_seconds=8, call_mean=2)
    assert (first.calls, len(rest)) == (3, 248)


def test_a_job_that_is_reported_alone_takes_four_commands(store):
    main, timings = store(budget=1), Timings()
    report(main, a=[5])
    timings.calls_us[b"a"].append(5), timings.waits_ms.append(1)
    assert main.commands(lambda: main.exchange(timings=timings.take())) == main.commands(main.exchange) + 4


def test_the_timings_of_release_0_1_are_added_to(store):
    main = store(budget=1)
    main.client.hset(main.keys.named("timings"), mapping={"count": 2, "call_us": 100, "c54": 1, "q0": 1})
    old = main.run(measuring.measure(main.keys)).histograms
    assert old == (2, 100, {54: 1}, {0: 1}, 0, 0)
    assert main.run(measuring.measure(main.keys, old)).histograms is old
    report(main, c1=[100])
    assert main.run(measuring.measure(main.keys, old)).histograms[:4] == (3, 200, {54: 2}, {0: 1})


def test_declared_schedules_come_first_and_the_rest_up_to_a_limit(store, monkeypatch):
    monkeypatch.setattr(task_metrics, "MOST_SCHEDULES", 3)
    main = store(budget=9, schedules=[f"zebra {Schedule(None, 86_400_000, 'UTC')}"])
    for name in ("c", "b", "a%20%ED%A0%80"):
        main.put_schedule(name, every=1000)
    main.advance(1000)
    main.fire(main.take_ticks())
    main.exchange(settle=list(map(succeed, main.claim(9))))
    count, found = main.run(task_metrics.of_schedules(main.keys))
    now = main.now / 1000
    assert (count, found[0].name, found[0].declared, found[0].last_success) == (4, "zebra", True, 0)
    assert found[1:] == [(r"a \xed\xa0\x80", False, now + 1, now), ("b", False, now + 1, now)]

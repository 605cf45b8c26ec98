"""Schedules in Redis: each tick fires once, whatever races with it and however often a request is sent."""

import random
from collections import Counter

import pytest

from fleet import Fleet
from fleet.admin import schedules as by_name
from fleet.errors import FleetError, Unavailable
from fleet.model.schedule import Schedule
from fleet.store import schedules, work
from tests.support.stores import DAY, SCHEDULE_KEYS, Store, fail, succeed

HOLD_MS = 5000


def delete(main, name, version):
    return main.run(schedules.delete(main.keys, main.sender.next(), name, str(version)))


def payloads(main):
    claims = main.claim(100)
    main.exchange(settle=[succeed(claim) for claim in claims])
    return [claim.payload for claim in claims]


@pytest.mark.parametrize("twice", [False, True])
def test_a_tick_that_two_workers_hold_fires_once(store, twice):
    main = store(budget=5)
    main.twice = twice
    main.put_schedule("s", every=60_000)
    assert main.take_ticks() == []
    main.advance(60_000)
    first = main.take_ticks()
    assert (len(first), main.take_ticks()) == (1, []), "it is held for the first"
    main.advance(HOLD_MS)
    second = main.take_ticks()
    assert (main.fire(second), main.fire(first), main.size("jobs")) == ("+", "-", 1)
    assert main.run(schedules.due(main.keys)) == ([], 55)
    assert (delete(main, "s", 2), delete(main, "s", 3)) == (True, False)


def test_a_put_or_a_delete_between_taking_and_firing(store):
    main = store(budget=5)
    for name in ("same", "changed", "retimed", "deleted", "made-again"):
        main.put_schedule(name, b"\nold " + name.encode(), every=1000)
    main.advance(1000)
    ticks = main.take_ticks()
    main.put_schedule("same", b"\nold same", every=1000, version=2)
    main.put_schedule("changed", b"\nnew", every=1000, version=2)
    main.put_schedule("retimed", b"\nold retimed", every=DAY, version=2)
    assert delete(main, "deleted", 2) and delete(main, "made-again", 2)
    main.put_schedule("made-again", b"\nold made-again", every=1000, version=3)
    assert main.fire(ticks).count("+") == 1
    assert main.fire(main.take_ticks()) == "+", "the changed one keeps its tick, and need not wait for the hold"
    assert payloads(main) == [b"\nold same", b"\nnew"]
    assert main.schedule("deleted") is None


def test_a_late_put_undoes_no_later_change(store):
    main = store(budget=1)
    version = main.now * 1000
    main.put_schedule("s", b"\nnewer", version=version + 1)
    main.put_schedule("s", b"\nolder", version=version)
    assert not delete(main, "s", version)
    assert main.schedule("s").envelope == b"\nnewer"
    assert delete(main, "s", version + 2)
    main.put_schedule("s", b"\nnewer", version=version + 1)
    assert main.schedule("s") is None
    main.advance(DAY)
    main.maintain()
    assert main.left_over() == set()


def test_a_tick_waits_for_room_and_a_full_key_holds_up_no_other(store):
    main = store(budget=5, max_queue=2, key_max_queue=1)
    main.submit(key="full")
    for name, options in {"a": {"key": "full"}, "b": {}, "c": {}, "d": {}}.items():
        main.put_schedule(name, b"\n" + name.encode(), every=60_000, **options)
    main.advance(60_000)
    assert main.fire(main.take_ticks()) == "k"
    ticks = main.take_ticks()
    main.submit()
    assert (main.fire(ticks), main.take_ticks()) == ("q", [])
    payloads(main)
    assert (main.fire(main.take_ticks()), payloads(main)) == ("++", [b"\nb", b"\nc"])
    main.advance(1000)
    assert (main.fire(main.take_ticks()), sorted(payloads(main))) == ("++", [b"\na", b"\nd"])
    assert main.metrics().shed == 0


def test_on_a_full_redis_ticks_wait_and_only_a_put_is_refused(own_server):
    server = own_server()
    main, app = Store(server, budget=1), Fleet(server.url, timeout=0.2)
    main.put_schedule("kept", every=1000)
    app.schedules.put("deleted", "a", profile="main", every=DAY)
    main.advance(1000)
    server.client.config_set("maxmemory", 1)
    main.declare(budget=1, schedules=["a every 5000ms"])
    assert main.run(schedules.take(main.keys, main.sender.next(), ["kept"])).is_full
    with pytest.raises(Unavailable, match="memory"):
        app.schedules.put("new", "a", profile="main", every=DAY)
    assert app.schedules.delete("deleted")
    assert [each.name for each in app.schedules.list()] == ["a", "kept"]
    server.client.config_set("maxmemory", 0)
    assert main.fire(main.take_ticks()) == "+"
    main.close()
    app.close()


def test_the_last_success_is_that_of_its_own_jobs(store):
    main = store(budget=5)
    main.fire_schedule(b"\n.")
    [claim] = main.claim()
    main.exchange(settle=[fail(claim)])
    assert main.schedule("often").last_success == 0
    main.revive(claim.id.decode())
    main.advance(7)
    payloads(main)
    assert main.schedule("often").last_success == main.now

    main.fire(main.take_ticks())
    main.advance(7)
    delete(main, "often", 2)
    main.put_schedule("often", version=3)
    assert (len(payloads(main)), main.schedule("often").last_success) == (1, 0)
    main.advance(1)
    main.fire(main.take_ticks())
    delete(main, "often", 4)
    assert len(payloads(main)) == 1
    assert not main.left_over() & SCHEDULE_KEYS


def test_a_worker_replaces_only_the_schedules_of_its_own_tasks(store):
    main = store(budget=1, schedules=["a every 1000ms", "b every 1000ms", "c every 1000ms"])
    first = main.now + 1000
    main.advance(5000)
    main.declare(budget=1, schedules=["b every 2000ms", "c every 1000ms"])
    main.run(schedules.declare_schedules(main.keys, ["a every 7ms", "d every 1000ms"], only_missing=True))
    ticks = {each.name: each.tick for each in main.run(schedules.page(main.keys, "", 10))}
    assert ticks == {"a": first, "b": first + 5000, "c": first, "d": first + 5000}


def test_only_a_declared_schedule_is_forgotten_and_only_after_a_day_of_workers(store):
    main = store(budget=1, schedules=["a every 1000ms"])
    main.put_schedule("tenant", every=1000)
    main.advance(3 * DAY)
    beat = work.WorkerRecord("w", 2 * 86_400, True, 1, False, {}, "")
    forgotten = []
    for _ in range(2):
        main.maintain(heartbeat=beat)
        forgotten.append(main.run(schedules.forget_abandoned(main.keys, ["!a", "tenant"])))
        main.advance(DAY)
    assert forgotten == [[], ["!a"]]
    assert [tick.of.name for tick in main.take_ticks()] == ["tenant"]


def test_no_script_does_more_for_more_schedules(store):
    main, counts = store(budget=1), []

    def use(number):
        main.put_schedule(f"new{number}", every=DAY)
        main.declare(budget=1, schedules=[f"task{number} every {DAY}ms"])
        assert main.fire(main.take_ticks()) == "+" * schedules.BATCH
        main.run(schedules.page(main.keys, "s", 50))
        main.maintain()
        delete(main, f"new{number}", main.now * 1000)

    for number, count in enumerate((150, 150, 1200)):
        for each in range(count):
            main.put_schedule(f"s{each}", every=1000)
        main.advance(1000)
        counts.append(main.commands(lambda: use(number)))  # noqa: B023
    assert counts[1] == counts[2]


def test_a_name_is_in_one_profile_however_changes_race_or_stop_halfway(server, app):
    tasks = {name: app.profile(name, budget=1).task(lambda n: None, name="job") for name in "abc"}
    backend, directory = app.backend, "fleet:schedules"

    def one_command(command):
        return (yield command)

    def steps(plan):
        resume, reply = plan.send, None
        while True:
            try:
                command = resume(reply)
            except StopIteration:
                return
            try:
                resume, reply = plan.send, backend.run(one_command(command))
            except FleetError as error:
                resume, reply = plan.throw, error
            yield True

    def change(profile):
        if profile is None:
            return steps(by_name.delete_schedule(backend, "s"))
        return steps(by_name.put_schedule(tasks[profile]._submitter, "s", Schedule(None, DAY, "UTC"), (1,), {}))

    def holders():
        """Those in which it fires."""
        stored = {name: server.client.hget(f"fleet:{{{name}}}:schedule_definitions", "s") for name in tasks}
        return {name for name, definition in stored.items() if definition and b'"move"' not in definition}

    seen = Counter()
    for seed in range(60):
        chance = random.Random(seed)
        if seed % 10 == 0:
            server.client.flushall()
        running = [change(chance.choice([*tasks, None])) for _ in range(3)]
        while running:
            each = chance.choice(running)
            if not next(each, False) or chance.random() < 0.05:
                running.remove(each)
            found = holders()
            seen[len(found)] += 1
            assert {name.encode() for name in found} <= set((server.client.hget(directory, "s") or b"").split())
        last = chance.choice([*tasks, None])
        sum(change(last))
        assert holders() == ({last} - {None})
        assert (server.client.hget(directory, "s") or b"").decode().split()[1:] == sorted(holders())
    assert set(seen) == {0, 1}


def test_a_renamed_tasks_schedule_fires_each_tick_under_one_name(store):
    old, new = "send every 1000ms", "deliver every 1000ms"
    main = store(budget=1, schedules=[old, new])

    def fired(*names, after=1000):
        """Workers with these names of the task come to the ticks in this order."""
        main.run(schedules.declare_schedules(main.keys, [old] * ("send" in names), only_missing=True))
        main.advance(after)
        ticks = {tick.of.name: tick._replace(aliases=["send"] * (tick.of.name != "send")) for tick in main.take_ticks()}
        return [name for name in names if name in ticks and main.fire([ticks[name]]) == "+"]

    assert fired("send", "deliver") == ["send"]
    assert fired("deliver", "send") == ["deliver"]
    assert fired("deliver", "send") == ["deliver"]
    # The new code is rolled back for a while, and then deployed for good.
    assert [fired("send", after=HOLD_MS) for _ in range(3)] == [["send"]] * 3
    assert (fired("deliver", after=HOLD_MS), fired("deliver", after=0)) == ([], ["deliver"])
    assert [each.name for each in main.run(schedules.page(main.keys, "", 10))] == ["deliver"]

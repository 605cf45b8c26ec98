"""A crash can cut the append-only file inside a script's writes.

Redis then starts without them, but leaves them in the file, and applies them at its next start: underneath all
that was written in between by scripts that never saw them.
"""

import os
import random
from datetime import UTC, datetime
from itertools import accumulate, product

import hiredis
import pytest

from fleet import Quota
from fleet.admin import search
from fleet.model.job_query import JobQuery
from fleet.store import checkpoints, key_limits, profiles, schedules, throttles, windows, work
from fleet.store.formats import HAS_NO_SLOT, HAS_SLOT
from fleet.transport.nodes import pack
from fleet.util.ids import new_ids
from tests.support.invariants import check_profile
from tests.support.stores import ERROR, SCHEDULE_KEYS, Store, fail, large, succeed

LEASE_MS = 10_000
YEAR = 365 * 86_400_000
BUDGET = 40
SETTINGS = {"budget": BUDGET, "lease": LEASE_MS / 1000, "key_budget": 1, "key_max_queue": 50, "max_queue": 500}
SETTINGS["quotas"] = {"tokens": Quota(1000, per=1)}
LARGE = large("payload")
UNFINISHED = {"pending", "queue", "unknown", "delayed", "oversized", "leases", "reserved", "buffer_times"}
# Fleet must do without it.
OPTIONS = ("--appendonly", "yes", "--appendfsync", "no", "--rename-command", "BGREWRITEAOF", "")


class Scene:
    """Jobs of every kind, and a record of what Fleet has accepted and run."""

    def __init__(self, server):
        self.store = Store(server, **SETTINGS)
        self.accepted, self.items, self.ran, self.payloads = [], [], set(), []
        # Those that may end without having run.
        self.stopped = set()
        self.running = []

    def knowledge(self):
        return {name: value.copy() for name, value in vars(self).items() if name != "store"}

    def offer(self, short_ids, request=None, payload=b"payload", **options):
        letters = self.store.offer(short_ids, payload=payload, request=request, **options).letters
        assert letters.replace("=", "+") == "+" * len(short_ids)
        self.accepted += short_ids

    def add(self, count):
        """The first is stored as a blob."""
        first, *others = new_ids(count)
        items = [large(f"<{first}>"), *(f"<{name}>".encode() for name in others)]
        self.store.add_items(items, names="a old", max_items=3, overlap=1)
        self.items += items

    def fill(self):
        self.offer(new_ids(2), keys=["k1", "k1"])
        self.offer(new_ids(1), keys=["k2"], deadline=10**9, unique="u", priority=1)
        self.offer(new_ids(1), delay=500)
        self.offer(new_ids(1), payload=LARGE, weight=3, cost={"tokens": 20})
        self.offer(new_ids(11))
        self.store.run(key_limits.change(self.store.keys, "k4", {"budget": 4, "rate": 1000}, []))
        self.offer(new_ids(1), keys=["k4"], weight=2)
        self.add(4)

    def claim(self, free=BUDGET, settle=(), request=None, **options):
        options |= {"worker": "w", "tasks": "a", "short_tasks": b"a", "free": free, "settle": settle}
        plan = work.exchange(self.store.keys, request or self.store.sender.next(), **options)
        claims = self.store.run(plan).claim_reply.claims
        assert all(claim.payload.partition(b"\n")[2] for claim in claims), "a job that had ended was handed out"
        self.ran.update(claim.id.decode() for claim in claims)
        self.payloads += [claim.payload for claim in claims]
        return claims

    def set_budget(self, budget):
        self.store.run(profiles.override(self.store.keys, {"budget": budget}))

    def work(self):
        running, self.running = self.running, []
        self.claim(0, [*map(succeed, running[:-1]), *map(fail, running[-1:])])
        self.claim(0, [succeed(claim) for claim in self.claim(3)])

    def do_anything(self, chance):
        """One request, of any script that writes."""
        store, running = self.store, self.running
        some_job = chance.choice(self.accepted)
        match chance.randrange(17):
            case 0 | 1:
                options = {"keys": [chance.choice(["", "k1", "k2"])], "delay": chance.choice([0, 0, 700])}
                options |= chance.choice([{}, {"dispatch": "caller"}, {"priority": 2}])
                heavy = {"weight": 2, "keys": [chance.choice(["", "k4"])]}
                self.offer(new_ids(1), **options | chance.choice([{}, {"payload": LARGE}, heavy]))
            case 2:
                self.stopped.update(short_ids := new_ids(1))
                self.offer(short_ids, deadline=900, unique=short_ids[0])
            case 3:
                self.add(chance.randint(1, 4))
            case 4 | 5 | 6:
                settlements = [
                    chance.choice([succeed(each), succeed(each, value=LARGE), fail(each), each.retried(0.5, ERROR)])
                    if chance.random() < 0.85
                    else each.refused(ERROR, chance.choice(["v1", "v2"]))
                    for each in running
                ]
                options = chance.choice([{}, {"batches": "a 3 300"}, {"reserve": 3}, {"reserve": 3}])
                holders = [each for each in running if each.state in HAS_SLOT and b"/" not in each.slot]
                handovers = list(
                    zip(holders, [each for each in running if each.state == HAS_NO_SLOT][:2], strict=False)
                )
                going_on = [each for _, each in handovers]
                settlements = [each for each, claim in zip(settlements, running, strict=True) if claim not in going_on]
                self.running = going_on + self.claim(chance.randint(0, 6), settlements, handovers=handovers, **options)
            case 7:
                self.stopped.add(some_job)
                store.cancel(some_job)
            case 8:
                store.revive(some_job)
            case 9:
                store.exchange(3, tasks="none_of_these")
            case 10:
                store.renew(running)
            case 14 if running:
                each = chance.choice(running)
                store.run(checkpoints.save(store.keys, store.sender.next(), each.id, each.token, b"state"))
            case 11:
                store.acquire(new_ids(1)[0], weight=chance.choice([None, 2]))
            case 15:
                self.set_budget(chance.choice([2, BUDGET]))
            case 13:
                self.offer([some_job], chosen_ids=True)
            case _:
                store.run(work.maintain(store.keys))

    def finish(self):
        store = self.store
        if self.store.metrics().budget != BUDGET:
            self.set_budget(BUDGET)
        for step in range(50):
            store.maintain()
            if step == 1:
                # A tick whose script was cut is due again by now.
                store.fire(store.take_ticks())
            self.claim(0, [succeed(claim) for claim in self.claim()])
            if not store.left_over() & UNFINISHED:
                break
            store.advance(200_000)
        for short_id in self.accepted:
            assert store.info(short_id).state.ended
        assert set(self.accepted) - self.stopped <= self.ran
        assert [item for item in self.items if item not in b"".join(self.payloads)] == []
        check_profile(store.client, "fleet:{main}:", torn=True)
        keyed = store.submit(key="k1") + store.submit(key="k2")
        plain = store.submit(BUDGET)
        claims = self.claim()
        assert len(claims) == BUDGET and set(keyed) <= self.ran, "every slot is free"
        self.claim(0, [succeed(claim) for claim in claims + self.claim(settle=[succeed(each) for each in claims])])
        assert set(plain) <= self.ran
        for days in (15, 1):
            store.advance(days * 86_400_000)
            store.maintain()
        assert store.left_over() <= {"dedup", "dedup_times", "key_settings", *SCHEDULE_KEYS}


# Each sets the scene, and returns the request whose writes are cut. That can be sent again.


def submit_plain(scene):
    short_ids, request = new_ids(3), scene.store.sender.next()
    return lambda: scene.offer(short_ids, request)


def submit_with_options(scene):
    short_ids, request = new_ids(2), scene.store.sender.next()
    return lambda: scene.offer(short_ids, request, keys=["k1", "k3"], deadline=10**9, payload=LARGE)


def use_an_id_again(scene):
    claims = scene.claim()
    scene.claim(0, [succeed(each, 1, LARGE) for each in claims])
    scene.accepted = [each for each in scene.accepted if not scene.store.info(each).state.ended]
    scene.store.advance(1000)
    scene.ran.remove(short_id := claims[0].id.decode())
    request = scene.store.sender.next()
    return lambda: scene.offer([short_id], request, chosen_ids=True)


def add_to_window(scene):
    scene.work()
    return lambda: scene.add(3)


def claim(scene):
    request = scene.store.sender.next()
    return lambda: scene.running.extend(scene.claim(8, request=request))


def claim_batches(scene):
    """The last jobs are too few, and wait for more."""
    request = scene.store.sender.next()
    return lambda: scene.running.extend(scene.claim(request=request, batches="a 5 300"))


def set_aside_a_heavy_job(scene):
    scene.offer(new_ids(1), weight=3, priority=2)
    scene.set_budget(2)
    return claim(scene)


def take_back_a_heavy_job(scene):
    set_aside_a_heavy_job(scene)()
    scene.set_budget(BUDGET)
    return claim(scene)


def throttle_a_key(scene):
    scene.running = scene.claim()
    [keyed] = [each for each in scene.running if each.weight == 2]
    settlement, request = throttles.released(keyed, 0, b" throttle_key=500"), scene.store.sender.next()
    return lambda: scene.claim(0, [settlement], request)


def reserve(scene):
    request = scene.store.sender.next()
    return lambda: scene.running.extend(scene.claim(1, request=request, reserve=3))


def hand_over(scene, weight=None):
    """One reserved job has run, one runs on in the slot, and one goes back."""
    scene.offer(new_ids(4), keys=None if weight else ["k5", "k6", "k7", ""], priority=2, weight=weight)
    scene.running = holder, finished, running, unstarted = scene.claim(1, reserve=3)
    settlements, request = [succeed(holder), succeed(finished), unstarted.released(0)], scene.store.sender.next()
    return lambda: scene.claim(0, settlements, request, handovers=[(holder, running)])


def hand_over_a_heavy_slot(scene):
    return hand_over(scene, weight=2)


def shrink_a_padded_slot(scene):
    scene.offer(new_ids(2), priority=2)
    scene.running, request = scene.claim(1, padded_weight=3), scene.store.sender.next()
    assert scene.running[0].slot.endswith(b"/3")
    return lambda: scene.claim(0, [], request, shrunk_slots=scene.running)


def settle(scene):
    scene.running = first, second, third, *rest, last = scene.claim(4, batches="a 2 0")
    settlements = [fail(first), second.retried(0.5, ERROR), third.released(0), *map(succeed, rest)]
    settlements.append(succeed(last, value=LARGE))
    request = scene.store.sender.next()
    return lambda: scene.claim(0, settlements, request)


def settle_a_window_and_claim_the_next(scene):
    scene.add(1)
    scene.running = scene.claim()
    settlements = [succeed(each) for each in scene.running if each.option(b"window")]
    # Other work fails the last of these.
    scene.running.sort(key=lambda each: each.has_options, reverse=True)
    request = scene.store.sender.next()
    return lambda: scene.running.extend(scene.claim(1, settlements, request))


def recover(scene):
    scene.running = scene.claim(3) + scene.claim(1, reserve=2)
    for _ in range(3):
        scene.store.maintain(recover=False)
        scene.store.advance(LEASE_MS // 2)
    return scene.store.maintain


def forget(scene):
    scene.claim(0, [fail(each) if each.has_options else succeed(each) for each in scene.claim()])
    scene.accepted = [each for each in scene.accepted if not scene.store.info(each).state.ended]
    scene.store.advance(15 * 86_400_000)
    return scene.store.maintain


def retry_a_search(scene):
    scene.claim(0, list(map(fail, scene.claim(2))))
    return lambda: scene.store.run_admin(search.act_on_all, JobQuery("main", "dead"), "retry", id)


def drop_items(scene):
    scene.items, now = [], datetime.fromtimestamp(scene.store.now / 1000, UTC)
    return lambda: scene.store.run(windows.drop_items(scene.store.keys, scene.store.sender.next(), b"0", now))


def configure(scene):
    return lambda: scene.store.declare(**SETTINGS, keep_dead=86_400)


def put_schedule(scene):
    return lambda: scene.store.put_schedule("new", b"\npayload", every=YEAR)


def move_a_tick_forward(scene):
    scene.store.put_schedule("moved", b"\nold", every=3 * YEAR)
    return lambda: scene.store.put_schedule("moved", b"\nnew", every=YEAR, version=2)


def delete_schedule(scene):
    scene.store.put_schedule("gone", every=YEAR)
    request = scene.store.sender.next()
    return lambda: scene.store.run(schedules.delete(scene.store.keys, request, "gone", "2"))


def fire_tick(scene):
    """Intervals count from the epoch, so this one has no second tick to make up for a lost one."""
    scene.store.put_schedule("due", b"\n<tick>", every=scene.store.now + 1000, key="k1")
    scene.store.advance(1000)
    scene.items.append(b"<tick>")
    ticks, request = scene.store.take_ticks(), scene.store.sender.next()
    return lambda: scene.store.fire(ticks, request)


def cuts_in(written):
    """A byte into each command after MULTI. Redis keeps the whole commands before such a cut."""
    reader = hiredis.Reader()
    reader.feed(written)
    commands = list(iter(reader.gets, False))
    assert commands[-1] == [b"EXEC"]
    ends = list(accumulate(len(pack(tuple(command))) for command in commands[:-1]))
    # Uploads come before the script.
    return [end + 1 for end in ends[commands.index([b"MULTI"]) :]]


def restart(server):
    # Redis writes the file before it answers, so the ping makes sure of all that came before.
    server.client.ping()
    server.stop()
    server.start()


@pytest.mark.parametrize(
    ("request_of", "between_restarts"),
    [
        *product(
            [submit_plain, submit_with_options, add_to_window, claim, settle, recover, forget, configure],
            ["nothing", "the request again", "other work"],
        ),
        *product([use_an_id_again], ["nothing", "the request again"]),
        *product([reserve, hand_over], ["the request again"]),
        *product([claim_batches, hand_over, settle_a_window_and_claim_the_next], ["other work"]),
        *product([hand_over_a_heavy_slot, shrink_a_padded_slot, set_aside_a_heavy_job], ["other work"]),
        *product([take_back_a_heavy_job, throttle_a_key], ["nothing"]),
        *product([put_schedule, move_a_tick_forward, delete_schedule, fire_tick], ["nothing"]),
        (fire_tick, "the request again"),
        *product([retry_a_search, drop_items], ["other work"]),
    ],
)
def test_a_cut_at_any_command_loses_no_job_and_no_slot(own_server, tmp_path, request_of, between_restarts):
    server = own_server(*OPTIONS)
    scene = Scene(server)
    scene.fill()
    send = request_of(scene)
    [log] = tmp_path.glob("appendonlydir/*.incr.aof")
    start = log.stat().st_size
    # The reply never arrived, so nothing that it said is known.
    known = scene.knowledge()
    now = scene.store.now
    send()
    whole, half_applied = log.read_bytes(), 0

    for cut in cuts_in(whole[start:]):
        print("cut before", whole[start + cut - 1 :][:80])
        vars(scene).update({name: value.copy() for name, value in known.items()})
        scene.store.now = now
        server.stop()
        log.write_bytes(whole[: start + cut])
        server.start()
        scene.store.advance(0 if between_restarts == "nothing" else 1)
        if between_restarts == "the request again":
            send()
        elif between_restarts == "other work":
            scene.add(1)
            scene.offer(new_ids(1), keys=["k1"])
            scene.work()
        # What is left of the cut script takes effect with the next transaction in the file.
        server.client.pipeline().set("other", 1).delete("other").execute()
        restart(server)
        begun, finished = server.client.hmget(scene.store.keys.state, "writes:begun", "writes:finished")
        half_applied += begun != finished
        scene.finish()
    scene.store.close()
    assert half_applied, "this server does not bring back half a script, so nothing was tested"


@pytest.mark.parametrize("seed", range(int(os.environ.get("FLEET_TEST_SEEDS", 20))))
def test_several_cuts_in_a_random_history(own_server, tmp_path, seed):
    server, chance = own_server(*OPTIONS), random.Random(seed)
    scene = Scene(server)
    scene.fill()
    [log] = tmp_path.glob("appendonlydir/*.incr.aof")
    for _ in range(3):
        for _ in range(chance.randrange(16)):
            scene.store.advance(chance.choice([1, 1, 400, 4000]))
            scene.do_anything(chance)
        server.client.pipeline().set("other", 1).delete("other").execute()
        scene.store.advance(1)
        start, known = log.stat().st_size, scene.knowledge()
        scene.do_anything(chance)
        server.stop()
        whole = log.read_bytes()
        if first := whole[start:].partition(b"$4\r\nEXEC\r\n")[0]:
            # A cancel whose reply never came may still take effect.
            vars(scene).update(known, stopped=scene.stopped)
            log.write_bytes(whole[: start + chance.choice(cuts_in(first + b"$4\r\nEXEC\r\n"))])
        server.start()
    server.client.pipeline().set("other", 1).delete("other").execute()
    restart(server)
    scene.finish()
    scene.store.close()


def test_a_repair_frees_a_unique_value_whose_job_no_longer_has_it(store):
    main = store(budget=1)
    [revived] = main.submit()
    main.client.hset("fleet:{main}:unique", "u", revived)
    main.client.hincrby(main.keys.state, "writes:begun")
    for _ in range(3):
        main.maintain()
    assert main.offer(["another"], unique="u").letters == "+"

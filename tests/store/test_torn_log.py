"""A crash can cut the append-only file inside a script's writes.

Redis then starts without them, but leaves them in the file, and applies them at its next start: underneath all
that was written in between by scripts that never saw them.
"""

import os
import random
from itertools import accumulate

import hiredis
import pytest

from fleet.model.window import WindowSettings
from fleet.store import jobs, windows, work
from fleet.transport.nodes import pack
from fleet.util.ids import new_ids
from tests.support.invariants import check_profile
from tests.support.stores import ERROR, Store, fail, succeed

LEASE_MS = 10_000
BUDGET = 40
SETTINGS = {"budget": BUDGET, "lease": LEASE_MS / 1000, "key_budget": 1, "key_max_queue": 50, "max_queue": 500}
WINDOW = WindowSettings(max_items=3, overlap=1)
# Fleet must do without it.
OPTIONS = ("--appendonly", "yes", "--appendfsync", "no", "--rename-command", "BGREWRITEAOF", "")


class Scene:
    """Jobs of every kind, and a record of what Fleet has accepted and run."""

    def __init__(self, server):
        self.store = Store(server, **SETTINGS)
        self.accepted, self.items, self.ran, self.payloads = [], [], set(), []
        # Those that may end without having run.
        self.stopped = set()
        self.held = []

    def knowledge(self):
        return {name: value.copy() for name, value in vars(self).items() if name != "store"}

    def offer(self, short_ids, request=None, **options):
        assert self.store.offer(short_ids, payload=b"payload", request=request, **options).letters == "+" * len(
            short_ids
        )
        self.accepted += short_ids

    def add(self, count):
        items = [("", b"<%b>" % name.encode()) for name in new_ids(count)]
        request = self.store.sender.next()
        self.store.run(windows.add(self.store.keys, request, task="a", key="box", settings=WINDOW, items=items))
        self.items += [item for _, item in items]

    def fill(self):
        self.offer(new_ids(2), keys=["k1", "k1"])
        self.offer(new_ids(1), keys=["k2"], deadline=10**9, unique="u", priority=1)
        self.offer(new_ids(1), delay=500)
        self.offer(new_ids(12))
        self.add(4)

    def claim(self, free=BUDGET, settle=(), request=None):
        plan = work.exchange(
            self.store.keys, request or self.store.sender.next(), worker="w", tasks="a", free=free, settle=settle
        )
        claims = self.store.run(plan).claim_reply.claims
        assert all(claim.payload.partition(b"\n")[2] for claim in claims), "a job that had ended was handed out"
        self.ran.update(claim.id.decode() for claim in claims)
        self.payloads += [claim.payload for claim in claims]
        return claims

    def work(self):
        held, self.held = self.held, []
        self.claim(0, [succeed(claim) for claim in held])
        self.claim(0, [succeed(claim) for claim in self.claim(3)])

    def do_anything(self, chance):
        """One request, of any script that writes."""
        store, held = self.store, self.held
        some_job = chance.choice(self.accepted)
        match chance.randrange(13):
            case 0 | 1:
                options = {"keys": [chance.choice(["", "k1", "k2"])], "delay": chance.choice([0, 0, 700])}
                self.offer(new_ids(1), **options, **chance.choice([{}, {"dispatch": "caller"}, {"priority": 2}]))
            case 2:
                self.stopped.update(short_ids := new_ids(1))
                self.offer(short_ids, deadline=900, unique=short_ids[0])
            case 3:
                self.add(chance.randint(1, 4))
            case 4 | 5 | 6:
                settlements = [
                    chance.choice([succeed(each), succeed(each), fail(each), each.retried(0.5, ERROR)]) for each in held
                ]
                self.held = self.claim(chance.randint(0, 6), settlements)
            case 7:
                self.stopped.add(some_job)
                store.run(jobs.cancel(store.keys, some_job))
            case 8:
                store.run(jobs.revive(store.keys, some_job))
            case 9:
                store.exchange(3, tasks="none_of_these")
            case 10:
                store.renew(held)
            case 11:
                store.acquire(new_ids(1)[0])
            case _:
                store.run(work.maintain(store.keys))

    def finish(self):
        store = self.store
        for _ in range(50):
            store.maintain()
            self.claim(0, [succeed(claim) for claim in self.claim()])
            if not store.left_over() & {"queue", "unknown", "delayed", "leases", "buffer_times"}:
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
        assert store.left_over() <= {"dedup", "dedup_times"}


# Each sets the scene, and returns the request whose writes are cut. That can be sent again.


def submit_plain(scene):
    short_ids, request = new_ids(3), scene.store.sender.next()
    return lambda: scene.offer(short_ids, request)


def submit_with_options(scene):
    short_ids, request = new_ids(2), scene.store.sender.next()
    return lambda: scene.offer(short_ids, request, keys=["k1", "k3"], deadline=10**9)


def add_to_window(scene):
    scene.work()
    return lambda: scene.add(3)


def claim(scene):
    request = scene.store.sender.next()
    return lambda: scene.held.extend(scene.claim(request=request))


def settle(scene):
    scene.held = first, second, third, *rest = scene.claim()
    settlements = [fail(first), second.retried(0.5, ERROR), third.put_back(b"released 0"), *map(succeed, rest)]
    request = scene.store.sender.next()
    return lambda: scene.claim(0, settlements, request)


def recover(scene):
    scene.held = scene.claim(5)
    for _ in range(3):
        scene.store.maintain(recover=False)
        scene.store.advance(LEASE_MS // 2)
    return scene.store.maintain


def forget(scene):
    scene.claim(0, [fail(each) if each.has_options else succeed(each) for each in scene.claim()])
    scene.accepted = [each for each in scene.accepted if not scene.store.info(each).state.ended]
    scene.store.advance(15 * 86_400_000)
    return scene.store.maintain


def configure(scene):
    return lambda: scene.store.declare(**SETTINGS, keep_dead=86_400)


def cuts_in(written):
    """A byte into each command after MULTI. Redis keeps the whole commands before such a cut."""
    reader = hiredis.Reader()
    reader.feed(written)
    commands = list(iter(reader.gets, False))
    assert (commands[0], commands[-1]) == ([b"MULTI"], [b"EXEC"])
    return [end + 1 for end in accumulate(len(pack(tuple(command))) for command in commands[:-1])]


def restart(server):
    # Redis writes the file before it answers, so the ping makes sure of all that came before.
    server.client.ping()
    server.stop()
    server.start()


@pytest.mark.parametrize("between_restarts", ["nothing", "the request again", "other work"])
@pytest.mark.parametrize(
    "request_of", [submit_plain, submit_with_options, add_to_window, claim, settle, recover, forget, configure]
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
        for _ in range(chance.randrange(15)):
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

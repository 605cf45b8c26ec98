"""Half a script of a flow comes back, as in test_torn_log.py.

Flows take too many scripts to restart Redis at each cut. So these tests read each script's writes from the append-only
file, and build what a restart would load: all before the script, the half, and then all that was written since.
"""

import contextlib
import os
import random

import hiredis
import pytest

from fleet import DecodeError, JobCancelled, TaskFailed, group
from fleet.store import jobs
from fleet.store.calls import Sender
from fleet.transport.nodes import pack
from fleet.transport.plans import Refusal
from tests.support.flow_stores import LEASE_MS, FlowStore, with_effort
from tests.support.stores import DAY, fail

# Each seed takes one in so many of all the cuts, and that many seeds take them all.
SHARES = 50
SEEDS = range(min(SHARES, int(os.environ.get("FLEET_TEST_SEEDS", 1))))
BETWEEN = ("nothing", "the request again", "some work", "all the work", "a cancel", "its end")
SETTINGS = {"a": {"budget": 4, "max_queue": 2}, "b": {"budget": 4, "max_queue": 1}}
LONG, LARGE = "l" * 600, "L" * 40_000


class Log:
    """The append-only file. It can put Redis back to where any of its writes left it."""

    def __init__(self, server, folder):
        self._client = server.client
        [self._path] = folder.glob("appendonlydir/*.incr.aof")
        self._read = 0

    def new_writes(self):
        # Redis writes the file before it answers, so the ping makes sure of all that came before.
        self._client.ping()
        with self._path.open("rb") as file:
            file.seek(self._read)
            reader = hiredis.Reader()
            reader.feed(file.read())
            self._read = file.tell()
        return [tuple(each) for each in iter(reader.gets, False) if each[0] not in (b"MULTI", b"EXEC", b"SELECT")]

    def load(self, writes):
        connection = self._client.connection_pool.get_connection()
        commands = [(b"CLIENT", b"REPLY", b"OFF"), (b"FLUSHALL",), *writes, (b"CLIENT", b"REPLY", b"ON")]
        connection.send_packed_command([b"".join(map(pack, commands))])
        connection.read_response()
        self._client.connection_pool.release(connection)
        self._client.ping()
        self._read = self._path.stat().st_size


class Scene:
    """Workers that keep nothing from one turn to the next, so that they can go on from any state of Redis."""

    def __init__(self, server, modules):
        self.store = store = FlowStore(server, SETTINGS, modules)
        self.is_mended = False
        # The steps that have succeeded since the cut.
        self.finished = set()
        for profile in SETTINGS:
            store.task(profile, lambda *given: "".join(map(str, given)), f"join_{profile}")
        store.task("b", self.split, "split")
        store.task("b", self.fragile, "fragile")
        store.task("a", self.handle, "handle")
        self.a, self.b = store.tasks["join_a"], store.tasks["join_b"]

    def split(self, given):
        return group([self.a.step(given), self.b.step("x"), self.b.step("y")])

    def fragile(self, given, for_good=False):
        if for_good or not self.is_mended:
            raise ValueError
        return given

    def handle(self, error):
        assert isinstance(error, TaskFailed)

    def submit(self, flow, **options):
        self.store.run(self.store.submitting(flow.options(id="flow", **options)))

    def request(self, plan):
        return self.store.run(plan(self.store.keys("a"), "flow"))

    def forget(self):
        self.store.run(jobs.forget(self.store.keys("a"), Sender().next(), "flow"))

    def attempt(self, profile, claim):
        assert claim.id not in self.finished or claim.task == b"handle", "a step that had finished is repeated"
        try:
            value = self.store.tasks[claim.task.decode()](*self.store.arguments(profile, claim))
        except (ValueError, DecodeError):
            return fail(claim)
        self.finished.add(claim.id)
        return self.store.returned(profile, claim, value)

    def turn(self):
        """Returns whether any job ran."""
        store, ran = self.store, False
        for profile in SETTINGS:
            if claims := store.exchange(profile, 4).claim_reply.claims:
                store.exchange(profile, 0, [self.attempt(profile, claim) for claim in claims])
                ran = True
            store.deliver_all()
        return ran

    def maintain(self):
        for profile in SETTINGS:
            while self.store.maintain(profile).next_in == 0:
                pass
        self.store.deliver_all()

    def work(self):
        for _ in range(10):
            while self.turn():
                pass
            if self.store.is_idle():
                return
            self.store.advance(LEASE_MS)
            self.maintain()
        raise AssertionError("the work never ends")

    def result(self):
        try:
            result = self.store.result("a:flow")
        except DecodeError:
            # Half of a request to forget the flow can take its value, and leave its outcome.
            return None
        return type(result) if isinstance(result, TaskFailed) else result

    def finish(self, expected):
        store, self.is_mended = self.store, True
        self.maintain()
        self.work()
        if self.request(jobs.revive) == "done":
            self.work()
        assert not store.client.exists(*(store.keys(profile).named("flows") for profile in SETTINGS)), "a flow hangs"
        assert self.result() in expected
        store.check(torn=True)
        self.forget()
        store.deliver_all()
        # An outcome that came back may have missed its flow's end, and then lasts for its own time.
        for _ in range(2):
            store.advance(15 * DAY)
            self.maintain()
        assert not store.left_over()


# Each plays one flow to its end. It yields the results that are right if a script is cut from there on, where None
# stands for no flow.


def succeeds(scene):
    value = f"['{LONG}', 'x', 'y']{LARGE}"
    yield [None, value]
    scene.submit(scene.a.step(LONG).then(scene.store.tasks["split"]).then(scene.b, LARGE))
    yield [value]
    scene.work()
    yield [None, value]
    scene.forget()


def is_retried(scene):
    tasks, value = scene.store.tasks, [LONG, "", "1"]
    failing = scene.a.step(LONG).then(tasks["fragile"]).on_failure(tasks["handle"])
    lenient = group([tasks["fragile"].step("", True)], return_exceptions=True).then(scene.a.step())
    yield [None, value]
    scene.submit(group([failing, lenient, scene.a.step("1")]))
    yield [value]
    scene.work()
    scene.request(jobs.revive)
    scene.work()
    scene.is_mended = True
    dead = scene.store.client.zrange(scene.store.keys("b").named("dead"), -1, -1)[0].decode()
    scene.store.run(jobs.revive(scene.store.keys("b"), dead))
    scene.work()


def is_cancelled(scene):
    value = [["1", "x", "y"], "2"]
    scene.submit(group([scene.a.step("1").then(scene.store.tasks["split"]), scene.b.step("2")]))
    scene.turn()
    scene.store.exchange("a", 1)
    yield [value, JobCancelled]
    scene.request(lambda keys, job: jobs.cancel(keys, Sender().next(), job))
    scene.work()


def expires(scene):
    tasks, value = scene.store.tasks, [["1", "x", "y"], "2"]
    flow = group([scene.a.step("1").then(tasks["split"]), scene.b.step("2")]).on_failure(tasks["handle"])
    scene.submit(flow, deadline=5)
    scene.turn()
    scene.store.exchange("a", 1)
    yield [value]
    scene.store.advance(5000)
    scene.maintain()
    scene.request(jobs.revive)
    scene.work()
    yield [None, value]
    scene.store.advance(15 * DAY)
    scene.maintain()


def play(scene, log, before, half, command, now, expected, between):
    store, scene.is_mended, scene.finished = scene.store, False, set()
    log.load(before)
    store.now = now
    store.advance(1)
    if between == "the request again":
        with contextlib.suppress(Refusal):
            store.send(command)
    elif between == "some work":
        scene.turn()
    elif between == "all the work":
        scene.work()
    elif between == "a cancel":
        scene.request(lambda keys, job: jobs.cancel(keys, Sender().next(), job))
        expected = [*expected, JobCancelled]
    elif between == "its end":
        scene.work()
        scene.forget()
        expected = [*expected, None]
    log.load(before + half + log.new_writes())
    scene.finish(expected)


def cuts_of(scene, log, story):
    """Each has the writes before its script, the half, the request, the time, and the results that are right."""
    written, cuts, expected, store = log.new_writes(), [], None, scene.store
    send = store.send

    def noting(command):
        written.extend(log.new_writes())
        reply, writes = send(command), log.new_writes()
        if expected and any(b":flow" in each[1] or each[1].endswith((b":outbox", b":jobs")) for each in writes):
            # Uploads come before the script.
            ends = range(len(command.before) + 1, len(writes))
            cuts.extend((written[:], writes[:end], command, store.now, expected) for end in ends)
        written.extend(writes)
        return reply

    store.send = noting
    for expected in story(scene):  # noqa: B007 - `noting` reads it
        pass
    store.send = send
    return cuts


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("effort", [None, 8])
@pytest.mark.parametrize("story", [succeeds, is_retried, is_cancelled, expires])
def test_a_cut_at_any_write_loses_no_flow(own_server, tmp_path, lua_folder, story, effort, seed):
    server = own_server("--appendonly", "yes", "--appendfsync", "no", "--rename-command", "BGREWRITEAOF", "")
    scene, log = Scene(server, with_effort(effort, lua_folder)), Log(server, tmp_path)
    with contextlib.closing(scene.store):
        cases = [(*cut, between) for cut in cuts_of(scene, log, story) for between in BETWEEN]
        random.Random(0).shuffle(cases)
        for case in cases[seed::SHARES]:
            print(case[-1], "after", [write[:2] for write in case[1]])
            play(scene, log, *case)

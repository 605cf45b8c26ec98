"""The upgrade comes to the same data however it is interrupted, repeated or shared."""

import random
from itertools import islice

import pytest

from chaos.releases import RELEASED
from fleet.errors import FleetError
from fleet.store import migrations, work
from fleet.store.keys import Keys
from fleet.transport import scripts
from fleet.transport.address import parse_address
from fleet.transport.connection_pools import BlockingPool
from fleet.transport.server import Server
from tests.support.invariants import check_invariants
from tests.upgrade.old_data import PROFILES
from tests.upgrade.releases import LAST_OF_FORMAT_1, left_of_format_1, state


class Upgrades:
    def __init__(self, server, data):
        self.client, self._data = server.client, data
        self.pool = BlockingPool(Server(parse_address(server.url)))
        self.restore()
        self.complete()
        self.expected = self.contents()

    def restore(self):
        self.client.flushall()
        self._data.restore(lambda key: self.client)

    def steps(self, profiles=PROFILES, sends=1):
        """Upgrades the profiles, and yields after each command."""

        def send(command):
            for _ in range(sends):
                reply = yield command
            return reply

        for profile in profiles:
            plan = migrations.upgrade(Keys("fleet", profile), takes_over=True, patient=False)
            resume, reply = plan.send, None
            for _ in range(1000):
                try:
                    command = resume(reply)
                except StopIteration:
                    break
                try:
                    resume, reply = plan.send, self.pool.run(send(command), 30)
                except FleetError as error:
                    resume, reply = plan.throw, error
                yield True
            else:
                pytest.fail("the upgrade does not end")

    def complete(self, sends=1):
        return sum(self.steps(sends=sends))

    def contents(self):
        """All that is stored, but for when it was written and whether an item is in a blob."""
        assert left_of_format_1(self.client) == []
        found = {}
        for key in self.client.keys("fleet:{*"):
            is_hash = scripts.key_types()[key.decode().rpartition(":")[2]] == "hash"
            found[key] = self.client.hgetall(key) if is_hash else self.client.zrange(key, 0, -1, withscores=True)
        for prefix in (b"fleet:{%b}:" % profile.encode() for profile in PROFILES):
            blobs, links = found.pop(prefix + b"blobs", {}), found.pop(prefix + b"blob_links", {})
            items = found.get(prefix + b"items", {})
            for field, item in items.items():
                name = links.get(b"item " + field)
                items[field] = blobs.pop(name) if name else item.partition(b" ")[2]
            assert not blobs
            state = found[prefix + b"state"]
            assert state.pop(b"writes:begun") == state.pop(b"writes:finished")
            del state[b"stamp"]
        return found

    def check(self):
        found = self.contents()
        assert [key for key in {*found, *self.expected} if found.get(key) != self.expected.get(key)] == []


@pytest.fixture
def upgrades(request, server, data_of):
    upgrades = Upgrades(server, data_of(getattr(request, "param", RELEASED)))
    yield upgrades
    upgrades.pool.close()


def test_stopped_after_each_step(upgrades):
    upgrades.restore()
    most = max(sum(upgrades.steps([profile])) for profile in PROFILES)
    assert most > 20
    for stop in range(1, most):
        upgrades.restore()
        for profile in PROFILES:
            sum(islice(upgrades.steps([profile]), stop))
        upgrades.complete()
        upgrades.check()


def test_run_twice(upgrades):
    before = {key: upgrades.client.hgetall(key) for key in upgrades.client.keys("fleet:{*}:state")}
    assert upgrades.complete() == len(PROFILES)
    assert {key: upgrades.client.hgetall(key) for key in before} == before
    upgrades.check()


@pytest.mark.parametrize("upgrades", [RELEASED, LAST_OF_FORMAT_1], indirect=True)
def test_every_command_sent_twice(upgrades):
    upgrades.restore()
    upgrades.complete(sends=2)
    upgrades.check()


def test_several_upgraders_at_once(upgrades):
    for seed in range(10):
        chance = random.Random(seed)
        upgrades.restore()
        running = [upgrades.steps() for _ in range(2 + seed % 2)]
        while running:
            upgrader = chance.choice(running)
            if not all(next(upgrader, False) for _ in range(chance.choice([1, 1, 2, 7]))):
                running.remove(upgrader)
        upgrades.check()
        check_invariants(upgrades.client)


@pytest.mark.parametrize("upgrades", [LAST_OF_FORMAT_1], indirect=True)
def test_a_repair_that_was_under_way_starts_again_and_keeps_the_converted_windows(upgrades):
    upgrades.restore()
    upgrades.client.hset("fleet:{windows}:state", mapping={"repair": "outcomes", "repair:progress": '{"check":99}'})
    upgrades.complete()
    assert state(upgrades.client, "windows", "repair") == b"jobs"
    plans = (work.maintain(Keys("fleet", "windows")) for _ in range(100))
    assert any(upgrades.pool.run(plan, 30).repaired for plan in plans)
    found = upgrades.contents()
    for key in (b"fleet:{windows}:%b" % name for name in (b"items", b"windows", b"window_ranges", b"outcomes")):
        assert found[key] == upgrades.expected[key]


def test_on_a_full_redis(own_server, old_data):
    server = own_server()
    upgrades = Upgrades(server, old_data)
    upgrades.restore()
    server.client.config_set("maxmemory", 1)
    upgrades.complete()
    upgrades.pool.close()
    server.client.config_set("maxmemory", 0)
    upgrades.check()
    check_invariants(server.client)

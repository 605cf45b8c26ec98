"""A consumer whose tasks gain or lose their batches while it works. Redis's replies are in the test's hands."""

import asyncio
import random
import time
from functools import partial
from unittest.mock import MagicMock

import pytest

from fleet import Fleet
from fleet.engine import forecast
from fleet.engine.events import ListenerQueues
from fleet.engine.exchange import Demand
from fleet.executor import messages
from fleet.executor.batch_calls import Spec
from fleet.worker import consumer as consumer_module
from fleet.worker.consumer import Consumer
from fleet.worker.options import WorkerOptions
from tests.engine.test_histories import ScriptedExecutor

SIZE = 4


def profile_with(*, batch):
    app = Fleet("memory://")
    main = app.profile("main", budget=1, executor="thread")
    (partial(main.batch, max_size=SIZE, max_wait=0) if batch else main.task)(name="a")(lambda items: items)
    return app.registry.profiles["main"]


class Rig:
    """Its consumer has more slots than the budget of 1, as one of several workers may."""

    def __init__(self, store, *, batch):
        self.store = store
        unused = {name: MagicMock() for name in ("backend", "connections", "app_spec", "relay", "on_change")}
        options = {"listeners": ListenerQueues({}), "options": WorkerOptions(), "slots": SIZE}
        self.consumer = Consumer(profile_with(batch=batch), "", worker="w", **options, **unused)
        self.runner, self.pool = self.consumer.runner, self.consumer.pool

    def reload(self, *, batch):
        self.runner.tasks.update(profile_with(batch=batch).tasks_by_encoded_name())
        self.runner.tasks_changed()

    def exchange(self, **asked):
        reply = self.store.exchange(batches=self.runner.batches, short_tasks=b"a", **asked)
        self.runner.claimed(reply.claim_reply, time.monotonic(), self.consumer.free_slots(), set())
        return reply.claim_reply.claims


@pytest.fixture
def new_rig(store, monkeypatch):
    monkeypatch.setattr(consumer_module, "new_pool", partial(ScriptedExecutor, random.Random(0)))
    monkeypatch.setattr(forecast, "START_BY_SECONDS", 600)
    monkeypatch.setattr(Spec, "weight", 1, raising=False)
    main = store(budget=1)
    main.submit(10 * SIZE)
    return partial(Rig, main)


def test_the_jobs_of_a_batch_do_not_each_leave_a_slot_to_a_reserved_job(new_rig):
    async def play():
        rig = new_rig(batch=True)
        call, *_ = rig.exchange(free=1)
        rig.reload(batch=False)
        assert len(rig.exchange(reserve=SIZE, reservable=SIZE, lightest_slot=1)) == SIZE
        rig.pool._begin(call.token, rig.pool.jobs[call.token])
        body = messages.pack([(messages.SUCCEEDED, b"\xc0")] * SIZE)
        report = messages.report(messages.SUCCEEDED, call.token, body)
        rig.pool._end(call.token, partial(rig.pool._owner.finished, report=report))
        rig.pool._fill_idle_slots()
        assert rig.pool.busy <= 1

    asyncio.run(play())


def test_reserved_jobs_go_back_when_a_task_becomes_a_batch(new_rig):
    async def play():
        rig = new_rig(batch=False)
        rig.exchange(free=1, reserve=SIZE, reservable=SIZE)
        assert rig.pool.reserved == SIZE
        rig.reload(batch=True)
        assert rig.pool.reserved == 0

    asyncio.run(play())


@pytest.mark.parametrize("batch", [True, False])
def test_the_pool_hears_of_the_queue_in_calls_of_the_present_code(new_rig, batch):
    async def play():
        rig = new_rig(batch=not batch)
        rig.reload(batch=batch)
        rig.pool.note_queue = MagicMock()
        rig.consumer.prepare(Demand(), rig.store.exchange()._replace(ready=10 * SIZE))
        rig.pool.note_queue.assert_called_once_with(10 if batch else 10 * SIZE)

    asyncio.run(play())

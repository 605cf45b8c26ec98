"""Random histories of a real Consumer and JobRunner on a real Redis, with an executor that the test scripts."""

import asyncio
import contextlib
import os
import random
import time
from collections import Counter
from functools import partial
from types import SimpleNamespace

import pytest

from fleet import Fleet, JobNotFound
from fleet.engine import forecast, waiting_results
from fleet.engine.events import ListenerQueues
from fleet.engine.exchange import keeps_lease
from fleet.engine.session import SharedConnections
from fleet.executor import failures, messages
from fleet.executor.base import JobExecutor, StopReason
from fleet.executor.child_process import AppSpec
from fleet.model.records import ErrorInfo
from fleet.store import keys, work
from fleet.transport.server import Server
from fleet.worker import consumer as consumer_module
from fleet.worker.consumer import Consumer
from fleet.worker.options import WorkerOptions

# Enough for the consumer's slots to work in halves.
BUDGET = 16
# No lease runs out unless the test moves Redis's clock.
LEASE = 600
STEPS = 400
# Large enough to be fetched apart as an argument, and to be held back as a result.
LARGE = "x" * 3000


class ScriptedJob:
    started = interrupted = False
    reason = report = None

    def __init__(self, spec):
        self.task, self.value, self.weight = spec.task, spec.id.decode(), spec.weight


class ScriptedExecutor(JobExecutor):
    """Each `step` does to one job something that the interface allows."""

    trouble = code_version = ""
    loads_are_costly = False

    def __init__(self, chance, config, tasks, owner):
        self.jobs, self._reserved = {}, {}
        self.followed = 0
        # While this is set, jobs do nothing but succeed.
        self.calm = False
        self._chance = chance
        self._tasks = tasks
        self._owner = owner

    @property
    def busy(self):
        return len(self.jobs)

    def capacity(self, wanted):
        return wanted

    def prepare_for(self, jobs):
        pass

    def allow(self, children, warm):
        pass

    def note_queue(self, jobs):
        pass

    def shrink_to(self, slots):
        pass

    def start(self, jobs, deadlines):
        assert all(spec.payload and spec.token not in self.jobs for spec in jobs)
        self.jobs.update({spec.token: ScriptedJob(spec) for spec in jobs})
        self._fill_idle_slots()

    @property
    def reserved(self):
        return len(self._reserved)

    def reserve(self, jobs, deadlines, start_by):
        assert all(spec.payload for spec in jobs)
        self._reserved.update({spec.token: ScriptedJob(spec) for spec in jobs})

    def withdraw_reserved(self):
        for token in list(self._reserved):
            del self._reserved[token]
            self._owner.interrupted(token)
        self._owner.changed()

    def _next_reserved(self):
        token = next(iter(self._reserved))
        self.jobs[token] = self._reserved.pop(token)
        self.followed += 1
        return token

    def _fill_idle_slots(self):
        for _ in range(min(self._owner.idle_slots(), self.reserved)):
            self._owner.takes_idle_slot(self._next_reserved())
        if self._reserved and not self.jobs:
            self.withdraw_reserved()

    def stop(self, token, reason):
        self.withdraw_reserved()
        if job := self.jobs.get(token):
            job.reason = job.reason or (None if job.report else reason)

    def interrupt(self, tokens):
        self.withdraw_reserved()
        for token in tokens:
            if (job := self.jobs.get(token)) and job.started:
                job.interrupted = True
            elif job:
                self._end(token, self._owner.interrupted)
        self._owner.changed()

    def step(self):
        if self.jobs:
            token = self._chance.choice(list(self.jobs))
            self._act(token, self.jobs[token], 1 if self.calm else self._chance.random())
            self._fill_idle_slots()
            self._owner.changed()

    def _act(self, token, job, luck):
        owner = self._owner
        if not job.started and not job.reason and luck > 0.05:
            self._begin(token, job)
        elif not job.started or job.interrupted:
            self._end(token, partial(owner.interrupted, isolate=luck < 0.02))
        elif luck < 0.03 and not job.report:
            owner.not_started(token)
            self._end(token, owner.interrupted)
        elif luck < 0.05 and not job.report and not job.reason:
            why = ErrorInfo("BadArguments", "no").to_bytes()
            self._end(token, partial(owner.refused, why=why, code_version="another"))
        elif luck < 0.1:
            owner.progressed(token, b"1/2")
        elif luck < 0.2 and not job.report:
            job.reason = job.reason or self._chance.choice([StopReason.TIMEOUT, StopReason.DEADLINE])
        elif luck < 0.4:
            job.report = job.report or (None if job.reason else self._report(token, job, left_running=True))
            owner.lingers(token, job.reason or job.report)
        elif luck < 0.45 and not job.report:
            self._end(token, partial(owner.crashed, cause="exited with code 1"))
        else:
            if self._reserved and not job.report and luck > 0.6:
                self._begin(following := self._next_reserved(), self.jobs[following])
                owner.followed([(token, following)])
            self._end(token, partial(owner.finished, report=self._report(token, job)))

    def _begin(self, token, job):
        job.started = True
        self._owner.started([token])

    def _report(self, token, job, left_running=False):
        task = self._tasks[job.task]
        if not self.calm and self._chance.random() < 0.25:
            failure = failures.describe(ValueError("no"), task.settings, in_task=True)
            return messages.FAILED, token, 1, messages.pack(failure), left_running, 0
        if not self.calm and self._chance.random() < 0.1:
            return self._chance.choice([messages.SNOOZED, messages.STOPPED]), token, 1, b"0.001", left_running, 0
        value = [job.value, self._chance.choice(["", LARGE])]
        return messages.SUCCEEDED, token, 1, task.codec.encode(value, ""), left_running, 0

    def _end(self, token, tell):
        job = self.jobs.pop(token)
        if job.reason:
            self._owner.stopped(token, job.reason)
        elif job.report:
            self._owner.finished(token, job.report)
        else:
            tell(token)


class History:
    def __init__(self, app, store, seed, monkeypatch, horizon, weights=(1,)):
        """With a long `horizon`, jobs are reserved however slow the machine is."""
        self.chance = random.Random(seed)
        self.jobs, self.faults = [], []
        self.has_covered_enough = lambda: True
        # By token, the settlements that were sent: True for one that keeps the lease.
        self.sent = {}
        self.heard = Counter()
        self.most_exchanges = self._exchanges = self.padded = 0
        self._app, self._store = app, store
        self._under_way = set()
        self._short_of_memory = self._leases_ended = False
        self._exchange = work.exchange
        monkeypatch.setattr(work, "exchange", self._checked_exchange)
        monkeypatch.setattr(work, "PAYLOAD_KIB", 2)
        monkeypatch.setattr(forecast, "HORIZON_SECONDS", horizon)
        monkeypatch.setattr(forecast, "START_BY_SECONDS", horizon)
        monkeypatch.setattr(waiting_results, "_ASK_SECONDS", 0.005)
        monkeypatch.setattr(consumer_module, "new_pool", partial(ScriptedExecutor, self.chance))
        main = app.profile("main", budget=BUDGET, lease=LEASE, executor="thread")
        task = partial(main.task, lambda text: None, keep_result=1000 * LEASE)
        if len(weights) > 1:
            task = partial(task, weight=lambda text: self.chance.choice(weights))
        self._tasks = [
            task(name="once", timeout=1, max_crashes=1),
            task(name="retried", timeout=1, retries=2, backoff=0.001),
            task(name="urgent", deadline=LEASE),
        ]

    def _checked_exchange(self, *args, settle, **options):
        for settlement in settle:
            token = settlement[1]
            self.sent[token].append(keeps_lease(settlement))
            if token in self._under_way:
                self.faults.append(f"a settlement of {token} could overtake another")
            if token in self.executor.jobs and not keeps_lease(settlement):
                self.faults.append(f"the slot of {token} was freed before its work was gone")
            self._under_way.add(token)
        self.most_exchanges = max(self.most_exchanges, self._exchanges + 1)
        self._exchanges += 1
        self.padded += sum(new.padding > 0 for _, new in options["handovers"])
        reply = yield from self._exchange(*args, settle=settle, **options)
        self._exchanges -= 1
        self._under_way -= {settlement[1] for settlement in settle}
        self._check_slots()
        self.sent.update({claim.token: [] for claim in reply.claim_reply.claims})
        return reply._replace(result_space=0) if self._short_of_memory else reply

    def _check_slots(self):
        """Redis counts the weight of each job that has a slot here, unless its lease was ended under it."""
        weight = sum(job.weight for job in self.executor.jobs.values())
        if not self._leases_ended and weight > self._store.metrics().in_flight:
            self.faults.append("a job has a slot that Redis does not count")

    async def play(self):
        asyncio.get_running_loop().set_exception_handler(lambda _, context: self.faults.append(context))
        backend = self._app.backend
        connections = SharedConnections(Server(backend.address))
        listeners = ListenerQueues({name: [self._hear] for name in ("succeeded", "failed")})
        self.consumer = consumer = Consumer(
            backend.registry.profiles["main"],
            "",
            backend=backend,
            worker="w",
            connections=connections,
            app_spec=AppSpec(None, "", [], ""),
            listeners=listeners,
            options=WorkerOptions(),
            relay=SimpleNamespace(wake=lambda source, receivers: None),
            on_change=lambda: None,
        )
        self.executor = consumer.pool
        await consumer.session.declare(give_up_on=())
        connections.subscriber.subscribe(consumer.session.keys.wake, consumer.on_message)
        connections.subscriber.subscribe(consumer.session.keys.wake_token("", "w"), consumer.take_wake_token)
        self._running = asyncio.create_task(consumer.runner.run())
        try:
            await self._disturb()
            await self._finish(listeners)
        finally:
            self._running.cancel()
            await asyncio.gather(self._running, return_exceptions=True)
            await connections.close()

    async def _disturb(self):
        actions = {
            self.executor.step: 200,
            self._submit: 6,
            self._cancel: 8,
            self._interrupt: 3,
            self._resize: 2,
            self._change_memory: 3,
            self._end_leases: 0.5,
        }
        self.jobs += self._tasks[1].submit_many([("",)] * 100)
        for step in range(5 * STEPS):
            # The replies' timing changes the history, and now and then nothing has been reserved or padded yet.
            if step >= STEPS and self.has_covered_enough():
                break
            for action in self.chance.choices(list(actions), list(actions.values()), k=3):
                action()
            await self._let_loop_run(self.chance.choice([0, 0, 0.001]))

    async def _finish(self, listeners):
        """From here on no wake-up is added, so a settlement or a job that is forgotten makes the test time out."""
        self.executor.calm, self._short_of_memory = True, False
        self.consumer.resize(BUDGET)
        give_up = time.monotonic() + 60
        while not (self.consumer.runner.quiet and listeners.caught_up and self._redis_is_idle()):
            assert time.monotonic() < give_up, [job.state for job in self.consumer.runner.jobs.values()]
            for _ in range(BUDGET):
                self.executor.step()
            await self._let_loop_run(0.001)
        assert self.consumer.runner.busy == 0

    async def _let_loop_run(self, seconds):
        await asyncio.sleep(seconds)
        assert not self._running.done(), self._running.result()
        assert self.faults == []

    def _redis_is_idle(self):
        # This brings retries due, and expires the jobs whose deadlines have passed.
        self._store.advance(10)
        self._store.maintain()
        metrics = self._store.metrics()
        return metrics.succeeded + metrics.failed + metrics.expired + metrics.cancelled == len(self.jobs)

    def _hear(self, info):
        # The executor makes deadlines up, so a job that it expired under a lost lease may run again.
        if info.state != "expired":
            self.heard[info.id] += 1

    def _submit(self):
        calls = [(LARGE if self.chance.random() < 0.2 else "",) for _ in range(self.chance.choice([1, 5, 30]))]
        self.jobs += self.chance.choice(self._tasks).submit_many(calls)
        self.consumer.wake()

    def _cancel(self):
        active = {job.claim.id.decode() for job in self.consumer.runner.jobs.values()}
        if jobs := [job for job in self.jobs if job.id.partition(":")[2] in active] or self.jobs:
            # It may have ended, and been forgotten when the clock moved.
            with contextlib.suppress(JobNotFound):
                self.chance.choice(jobs).cancel()

    def _interrupt(self):
        runner = self.consumer.runner
        runner.stopper.interrupt([token for token in runner.jobs if self.chance.random() < 0.5])

    def _resize(self):
        self.consumer.resize(self.chance.choice([0, 3, BUDGET, BUDGET, BUDGET]))

    def _change_memory(self):
        self._short_of_memory = not self._short_of_memory

    def _end_leases(self):
        self._leases_ended = True
        for _ in range(2):
            self._store.advance(LEASE * 1000)
            self._store.maintain()
        self.consumer.on_message(None)


@pytest.mark.parametrize("seed", range(int(os.environ.get("FLEET_TEST_SEEDS", "5"))))
@pytest.mark.parametrize("weights", [(1,), (1, 2, 3, 4)])
def test_every_lease_is_settled_once_after_its_work_and_every_job_ends(server, store, monkeypatch, seed, weights):
    main = store(budget=BUDGET, lease=LEASE)
    with Fleet(server.url) as app:
        app.backend.environment.lua_modules = keys.SET_CLOCK
        history = History(app, main, seed, monkeypatch, horizon=LEASE, weights=weights)
        history.has_covered_enough = lambda: history.executor.followed and (history.padded or len(weights) == 1)
        asyncio.run(history.play())

        assert {tuple(sent) for sent in history.sent.values()} == {(False,), (True, False)}
        assert main.metrics().in_flight == 0
        assert history.executor.followed and bool(history.padded) == (len(weights) > 1)
        assert set(history.heard.values()) == {1}
        for job in history.jobs:
            if (info := main.info(short_id := job.id.partition(":")[2])) and info.state == "succeeded":
                assert (job.result(0)[0], history.heard[job.id]) == (short_id, 1)


class Handovers(History):
    """Notes how long each job that is handed a slot may run: as the request is sent, and once it has been answered."""

    async def _disturb(self):
        runner, self.times = self.consumer.runner, []
        safe_until, hand_over, handed_over, sent = runner._leases.safe_until, runner.hand_over, runner.handed_over, {}

        def sending(batch):
            pairs = hand_over(batch)
            sent.update({new.token: (safe_until(old.token), safe_until(new.token)) for old, new in pairs})
            return pairs

        def answered(tokens, *rest):
            handed_over(tokens, *rest)
            self.times += [(*sent[token], safe_until(token)) for token in tokens]

        runner.hand_over, runner.handed_over = sending, answered
        self.jobs += self._tasks[1].submit_many([("",)] * 300)


def test_a_slot_is_safe_as_long_as_its_old_lease_until_redis_has_handed_it_over(server, store, monkeypatch):
    main = store(budget=BUDGET, lease=LEASE)
    with Fleet(server.url) as app:
        app.backend.environment.lua_modules = keys.SET_CLOCK
        history = Handovers(app, main, 0, monkeypatch, horizon=LEASE)
        asyncio.run(history.play())
    assert history.times
    assert all(while_sent <= old < answered for old, while_sent, answered in history.times)


class Backlog(History):
    """Jobs do nothing but succeed, one step for each turn of the loop, and so also while an exchange is under way."""

    slots = 0

    async def _disturb(self):
        self.executor.calm = True
        self.consumer.resize(self.slots)
        self.jobs += self._tasks[0].submit_many([("",)] * 300)
        give_up = time.monotonic() + 60
        while self.consumer.claimed < 200:
            assert time.monotonic() < give_up
            assert len(self.executor.jobs) <= self.slots
            self.executor.step()
            await self._let_loop_run(0)
        self.most_behind_backlog = self.most_exchanges


@pytest.mark.parametrize(("slots", "exchanges"), [(1, 1), (2, 2), (5, 2), (BUDGET, 2)])
def test_behind_a_backlog_free_slots_do_not_wait_for_the_exchange_of_others(
    server, store, monkeypatch, slots, exchanges
):
    main = store(budget=BUDGET, lease=LEASE)
    with Fleet(server.url) as app:
        app.backend.environment.lua_modules = keys.SET_CLOCK
        history = Backlog(app, main, 0, monkeypatch, horizon=1e-9)
        history.slots = slots
        asyncio.run(history.play())
    assert history.most_behind_backlog == exchanges


class RareHeavyJobs(History):
    async def _disturb(self):
        self.executor.calm = True
        for _ in range(5):
            self.jobs += self._tasks[1].submit_many([("",)] * 120)
            self.jobs.append(self._tasks[1].options(weight=3).submit(""))


def test_slots_are_not_padded_for_a_rare_heavy_job(server, store, monkeypatch):
    """The light jobs between two heavy ones are reserved anyway, and padding would idle two thirds of the budget."""
    main = store(budget=BUDGET, lease=LEASE)
    # It takes as long as three of the scripted jobs.
    monkeypatch.setattr(forecast.Forecast, "round_trip", property(lambda _: 3e-6, lambda *_: None), raising=False)
    with Fleet(server.url) as app:
        app.backend.environment.lua_modules = keys.SET_CLOCK
        history = RareHeavyJobs(app, main, 0, monkeypatch, horizon=LEASE)
        asyncio.run(history.play())
    assert history.executor.followed and not history.padded

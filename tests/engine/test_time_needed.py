"""Behind a backlog, a job that has too little time left to finish expires without starting."""

import heapq
import itertools
import math
import random

import pytest

import fleet
from fleet.engine.time_needed import Run, TimeNeeded
from fleet.model.records import ErrorInfo
from tests.support.servers import until
from tests.support.stores import ids, succeed

DEADLINE_MS = 2000


@pytest.fixture
def store(store):
    return store(budget=5)


class Simulation:
    """Workers that use the real scripts, by a clock that the test sets. Each job lasts for `duration()` seconds."""

    def __init__(self, store, duration, workers=1, slots=1):
        store.declare(budget=workers * slots)
        app = fleet.Fleet("memory://")
        app.profile("main", budget=1).task(name="a")(lambda: None)
        tasks = app.registry.find_profile("main").tasks_by_encoded_name()
        self.store, self.duration, self.began = store, duration, store.now
        self.needs, self.free = [TimeNeeded(tasks) for _ in range(workers)], [slots] * workers
        self.succeeded, self.stopped = [], []
        self._events, self._order = [], itertools.count()

    @property
    def now(self):
        return (self.store.now - self.began) / 1000

    def at(self, when, action, *args):
        heapq.heappush(self._events, (when, next(self._order), action, args))

    def submit(self, times, ready_at=0):
        for when in times:
            self.at(when, self._arrive, ready_at)

    def run(self):
        while self._events:
            when, _, action, args = heapq.heappop(self._events)
            self.store.advance(round((when - self.now) * 1000))
            action(*args)

    def _arrive(self, ready_at):
        self.store.submit(deadline=DEADLINE_MS)
        if self.now >= ready_at and any(self.free):
            self._exchange(self.free.index(max(self.free)))

    def _exchange(self, worker, settle=()):
        needs = self.needs[worker]
        reply = self.store.exchange(self.free[worker], settle, time_needed=needs.for_claim(self.now))
        needs.jobs_wait = reply.ready > 0
        for claim in reply.claim_reply.claims:
            self.free[worker] -= 1
            left, seconds = (int(claim.option(b"deadline")) - self.store.now) / 1000, self.duration()
            run = Run(DEADLINE_MS / 1000 - left, self.now, self.now + left, min(seconds, left), seconds < left)
            self.at(self.now + run.seconds, self._end, worker, claim, run)

    def _end(self, worker, claim, run):
        self.free[worker] += 1
        self.needs[worker].note(b"a", run)
        (self.succeeded if run.returned else self.stopped).append(run)
        self._exchange(worker, [succeed(claim) if run.returned else claim.expired(ErrorInfo("JobExpired", ""), 1)])


DURATIONS = {
    "steady": lambda rng: rng.uniform(0.19, 0.21),
    "even": lambda rng: rng.uniform(0.01, 0.39),
    "long tail": lambda rng: rng.lognormvariate(math.log(0.2) - 0.25, 0.7),
}


@pytest.mark.parametrize(
    ("kind", "workers", "slots", "ready_at"),
    [("steady", 1, 1, 0), ("steady", 2, 2, 3), ("even", 3, 1, 0), ("long tail", 1, 2, 3)],
)
def test_at_150_percent_load_the_slots_go_on_doing_useful_work(store, kind, workers, slots, ready_at):
    rng, seconds = random.Random(1), 16
    simulation = Simulation(store, lambda: DURATIONS[kind](rng), workers, slots)
    rate = 1.5 * workers * slots / 0.2
    simulation.submit([number / rate for number in range(int(seconds * rate))], ready_at)
    simulation.run()
    assert sum(run.seconds for run in simulation.succeeded) > 0.9 * workers * slots * (simulation.now - ready_at)
    assert len(simulation.stopped) <= (3 * workers * slots if ready_at else 0)


def test_a_burst_loses_only_the_jobs_that_could_not_have_finished(store):
    simulation = Simulation(store, lambda: 0.15)
    simulation.submit([0] * 30)
    simulation.run()
    assert (len(simulation.succeeded), len(simulation.stopped), store.metrics().expired) == (13, 0, 17)


def test_a_slow_first_call_expires_no_job(store):
    durations = itertools.chain([1.5], itertools.repeat(0.01))
    simulation = Simulation(store, lambda: next(durations))
    simulation.submit([0] * 20)
    simulation.run()
    assert len(simulation.succeeded) == 20


def test_one_slow_job_does_not_outweigh_a_quick_first_call(store):
    durations = itertools.chain([0.01, 1.5], itertools.repeat(0.01))
    simulation = Simulation(store, lambda: next(durations))
    simulation.submit([0] * 20)
    simulation.run()
    assert len(simulation.succeeded) == 20


def test_a_first_call_that_hangs_expires_no_other_job(store):
    durations = itertools.chain([600], itertools.repeat(0.01))
    simulation = Simulation(store, lambda: next(durations))
    simulation.submit([0, *[1] * 20])
    simulation.run()
    assert len(simulation.succeeded) == 20


def test_a_burst_that_meets_a_new_worker_is_no_overload(store):
    durations = itertools.chain([0.01, 0.01, 0.7], itertools.repeat(0.01))
    simulation = Simulation(store, lambda: next(durations))
    simulation.submit([0] * 19, ready_at=0.6)
    simulation.submit([0.6])
    simulation.run()
    assert len(simulation.succeeded) == 20


def test_neither_a_slow_spell_nor_an_overload_outlasts_an_idle_time(store):
    needs = Simulation(store, None).needs[0]
    for at in range(10):
        needs.note(b"a", Run(waited=1, started_at=at, expires_at=at + 1, seconds=1, returned=False))
    assert needs.for_claim(10) == b"a 2205 3050 0"
    assert not any(needs.for_claim(now) for now in range(11, 60))
    needs.jobs_wait = True
    assert not needs.for_claim(60)
    needs.note(b"a", Run(waited=1, started_at=60, expires_at=61, seconds=0.01, returned=True))
    assert needs.for_claim(60) == b"a 16 0 0"


def test_one_quick_job_ends_a_slow_spell(store):
    simulation = Simulation(store, lambda: 5 if simulation.now < 20 else 0.06)
    simulation.submit([*range(20), *[23] * 20])
    simulation.run()
    assert len(simulation.succeeded) == 20


def test_an_estimate_lapses_if_it_expires_every_job(store):
    needs = Simulation(store, None).needs[0]
    needs.note(b"a", Run(waited=2, started_at=0, expires_at=2, seconds=2, returned=False))
    needs.jobs_wait = True
    # The time for which a child loads does not count, as the worker asks for no job then.
    assert needs.for_claim(2) and needs.for_claim(600)
    assert [bool(needs.for_claim(now)) for now in range(601, 641)].count(True) == 20


def test_a_worker_that_was_idle_starts_whatever_comes(store):
    needs = Simulation(store, None).needs[0]
    needs.note(b"a", Run(waited=2, started_at=0, expires_at=2, seconds=2, returned=False))
    assert [bool(needs.for_claim(now)) for now in (2, 3)] == [True, False]


@pytest.mark.parametrize("key", [None, "acme"])
def test_a_job_that_is_passed_over_takes_no_slot_and_none_of_the_rate(store, key):
    store.declare(budget=5, rate=1, burst=1)
    late = store.submit(3, key, deadline=2000)
    store.advance(1000)
    timely = store.submit(1, key, deadline=2000)
    store.advance(700)
    assert ids(store.claim(1, time_needed=b"b 9000 0 0 a 500 0 0")) == timely
    assert {store.info(each).state for each in late} == {"expired"}
    assert "waiting 1.70s it had 0.30s until its deadline" in store.info(late[0]).error.message


def test_a_job_that_was_submitted_by_name_has_its_tasks_deadline(store):
    [late] = store.submit()
    store.advance(1700)
    timely = store.submit()
    assert ids(store.claim(2, time_needed=b"a 500 0 2000")) == timely
    assert store.info(late).state == "expired"


def test_some_jobs_start_however_slow_their_task_has_been(store):
    resumed = store.submit(deadline=2000)
    [claim] = store.claim()
    store.client.hset(store.keys.named("checkpoints"), claim.id, b"\x01")
    store.exchange(settle=[claim.released(0)])
    endless = store.submit()
    store.advance(1000)
    prompt = store.submit(deadline=2000)
    store.advance(200)
    assert ids(store.claim(5, time_needed=b"a 5000 5000 0")) == resumed + endless + prompt


def test_it_reaches_the_caller_the_log_and_on_error(project):
    tasks = project.load("""
        main = app.profile("main", budget=1)

        @main.task(deadline=60, on_error=lambda error, info: note("on_error", info.id))
        def work(name):
            note("started", name)
            time.sleep(1.8)

        @main.task
        def blocker():
            note("blocking")
            hold()
    """)
    worker = project.worker()
    tasks.work.call("first"), tasks.work.call("second")
    tasks.blocker.submit()
    project.noted("blocking")
    job = tasks.work.options(deadline=2.2).submit("late")
    until(lambda: job.info().queue_duration > 0.35)
    project.release()
    with pytest.raises(fleet.JobExpired, match="too little time left to finish"):
        job.result()
    until(lambda: f"job {job.id} (work) expired" in worker.log)
    assert project.noted("on_error")[0].details == [job.id]
    assert [note.details[0] for note in project.notes("started")] == ["first", "second"]


def test_a_job_that_reads_its_time_left_is_not_measured(project):
    kinds = ["process", "thread", "async", "pool"]
    tasks = project.load(f"""
        from concurrent.futures import ProcessPoolExecutor
        from multiprocessing import get_context
        from fleet.engine.time_needed import TimeNeeded

        TimeNeeded.note = lambda self, task, run, batch=None: note("measured", task.decode())

        def fits(items):
            assert 0 < fleet.current_job().time_left <= 60
            return items

        for kind in {kinds}:
            executor = ProcessPoolExecutor(1, get_context("fork")) if kind == "pool" else kind
            profile = app.profile(kind, budget=1, executor=executor)
            profile.task(fits, deadline=60)
            profile.task(lambda items: items, name="plain", deadline=60)
        app.profiles["thread"].batch(fits, name="batch", max_size=2, max_wait=30, deadline=60)
    """)
    jobs = [tasks.app.submit(kind, name, [1]) for kind in kinds for name in ("fits", "plain")]
    jobs += [tasks.app.submit("thread", "batch", [1]) for _ in range(2)]
    project.worker()
    assert [(job.result(60), job.info().progress) for job in jobs] == [(1, None)] * len(jobs)
    assert [note.details for note in project.notes("measured")] == [["plain"]] * len(kinds)

"""The scripts, one rule at a time, on a set clock."""

from collections import Counter

import pytest

from fleet import Breaker, ErrorInfo
from fleet.model.records import NewJob
from fleet.store import formats, jobs, work, workers
from fleet.transport.plans import Refusal
from tests.support.stores import ERROR, fail, ids, succeed

DAY = 86_400_000


def test_a_plain_exchange_takes_as_many_commands_for_any_batch(store):
    main = store(budget=256)
    main.submit(1000)

    def cost(batch):
        claims = main.claim(batch)
        following = []
        count = main.commands(lambda: following.extend(main.claim(batch, map(succeed, claims))))
        main.exchange(settle=list(map(succeed, following)))
        return count

    cost(1)  # a task's first outcome also checks how many tasks are counted
    assert cost(20) == cost(200)


def test_a_lease_that_ran_out_stands_until_it_is_recovered(store):
    main = store(budget=2, lease=1)
    main.submit(2)
    late, lost = main.claim(2)
    main.advance(5000)
    assert main.exchange(settle=[succeed(late)]).refused == []
    assert main.maintain().recovered == 0, "so long a silence may have been an outage"
    main.advance(2000)
    assert main.maintain().recovered == 1
    [again] = main.claim()
    assert (again.id, again.attempt) == (lost.id, 2)
    assert main.exchange(settle=[succeed(lost)]).refused == [lost.token]
    assert main.metrics().in_flight == 1


def test_a_stray_copy_of_an_old_request_does_nothing(store):
    main = store(budget=5)
    main.submit(5)
    stray = main.sender.next()
    main.claim(1)
    with pytest.raises(Refusal, match="LATE_COPY"):
        main.run(work.exchange(main.keys, stray, worker="w", tasks="a", free=3))
    assert (main.metrics().queued, main.metrics().in_flight) == (4, 1)


def test_one_exchange_carries_a_bounded_load(store):
    main = store(budget=10)
    main.submit(4, payload=b"x" * 3 * 2**20)
    reply = main.exchange(10)
    assert (len(reply.claim_reply.claims), reply.startable) == (2, 2)


def test_outcomes_and_dead_letters_last_as_long_as_they_should(store):
    main = store(budget=2)
    good, bad = main.submit(2)
    first, second = main.claim(2)
    main.exchange(settle=[succeed(first, keep=10), fail(second)])
    main.advance(9_999)
    assert main.info(good).state == "succeeded"
    main.advance(1)
    assert main.info(good) is None, "even before a sweep"
    main.advance(14 * DAY - 10_001)
    main.maintain()
    assert main.info(bad).error == ERROR
    main.advance(2)
    main.maintain()
    assert main.left_over() == set()


def test_a_task_that_nobody_knows_is_a_dead_letter_after_a_day(store):
    main = store(budget=1)
    [stranger] = main.submit(task="typo")
    assert main.claim() == []
    main.advance(DAY - 1)
    assert main.maintain().given_up == 0
    main.advance(1)
    assert main.maintain().given_up == 1
    info = main.info(stranger)
    assert (info.state, info.attempts, info.error.type) == ("failed", 0, "UnknownTask")


def test_old_workers_with_a_backlog_leave_a_slot_for_a_new_task(store):
    main = store(budget=1)
    [new] = main.submit(task="b")
    main.submit(50)
    old = main.claim()
    assert main.claim(tasks="a b") == []
    assert main.claim(1, map(succeed, old)) == []
    assert ids(main.claim(tasks="a b")) == [new]


def test_a_job_past_its_deadline_never_starts_and_frees_its_place(store):
    main = store(budget=1, max_queue=2)
    late = main.submit(2, deadline=100)
    assert main.submit() == []
    main.advance(100)
    [third] = main.submit(deadline=100)
    main.advance(100)
    assert main.claim() == []
    assert [main.info(job).state for job in (*late, third)] == ["expired"] * 3


def test_a_retry_is_never_shed_and_holds_no_slot(store):
    main = store(budget=1, max_queue=1)
    [retried] = main.submit()
    [claim] = main.claim()
    [filler] = main.submit()
    [next_claim] = main.claim(1, [claim.retried(5, ERROR)])
    assert ids([next_claim]) == [filler]
    assert main.exchange(1, [succeed(next_claim)]).ask_again_in == 5
    main.advance(5000)
    assert ids(main.claim()) == [retried]


def test_a_second_tenant_starts_within_two_slots_of_a_flood(store):
    main = store(budget=1)
    main.submit(100_000, key="A")
    claims = main.claim()
    [quiet] = main.submit(key="B")
    started = []
    for _ in range(2):
        claims = main.claim(1, map(succeed, claims))
        started += ids(claims)
    assert quiet in started


def test_keys_and_jobs_without_one_take_turns(store):
    main = store(budget=9)
    owners = {job: key for key in (None, "A", "B") for job in main.submit(20, key=key)}
    assert Counter(owners[job] for job in ids(main.claim(9))) == {None: 3, "A": 3, "B": 3}


def test_capped_keys_cost_the_exchange_nothing(store):
    main = store(budget=20_000, key_budget=1)

    def cost(keys):
        for start in range(0, len(keys), 250):
            for copy in "xy":
                main.offer([copy + key for key in keys[start : start + 250]], keys=keys[start : start + 250])
        claims = []
        while batch := main.claim(256):
            claims += batch
        return main.commands(lambda: main.claim(5, map(succeed, claims[:5])))

    main.submit()
    main.exchange(settle=map(succeed, main.claim()))
    assert cost([f"few{n}" for n in range(10)]) == cost([f"many{n}" for n in range(10_000)])


@pytest.mark.parametrize("detour", ["retry", "crash", "unknown"])
def test_key_budget_1_keeps_strict_order(store, detour):
    main = store(budget=5, key_budget=1)
    order = main.submit(key="A", task="b") + main.submit(2, key="A")
    if detour != "unknown":
        [claim] = main.claim(5, tasks="a b")
        main.exchange(settle=[claim.retried(1, ERROR) if detour == "retry" else claim.put_back(formats.CRASHED)])
    assert main.claim(5) == []
    main.advance(1000)
    claims = []
    for job in order:
        claims = main.claim(5, map(succeed, claims), tasks="a b")
        assert ids(claims) == [job]
    main.exchange(settle=[succeed(claims[0])])
    assert main.left_over() == {"outcomes", "expiry", "finished", "dedup", "dedup_times"}, "an idle key is free"


def test_the_rate_holds_for_late_workers_and_never_passes_the_burst(store):
    main = store(budget=100, rate=50, burst=1)
    main.submit(600)
    starts, claims, begun = [], [], main.now
    while main.now < begun + 10_000:
        reply = main.exchange(10, list(map(succeed, claims)))
        claims = reply.claim_reply.claims
        assert len(claims) == 1, "no polling: each time that it is told to ask, it gets a job"
        starts.append(main.now)
        main.advance(round(reply.ask_again_in * 1000) + 3)
    assert 499 <= len(starts) <= 501
    main.declare(budget=100, rate=50, burst=7)
    main.advance(60_000)
    assert len(main.claim(100)) == 7


def test_jobs_that_fall_due_at_once_are_queued_in_bounded_steps(store):
    main = store(budget=256)
    main.submit(5000, at=main.now + 1000)
    assert main.exchange(256).ask_again_in == 1
    main.advance(1000)
    ran, claims = set(), []
    while True:
        before = main.metrics().delayed
        claims = main.claim(256, map(succeed, claims))
        assert before - main.metrics().delayed <= 256
        if not claims:
            break
        ran.update(ids(claims))
    assert len(ran) == 5000


def beat(main, name, domain, accepting=True):
    main.maintain(domain=domain, heartbeat=work.WorkerRecord(name, 15, accepting, 4, False, {}, ""))


def test_a_job_goes_to_the_first_domain_with_a_live_worker(store):
    main = store(budget=10)

    def lands_in():
        main.submit(domains=["laptop", "canary", ""])
        return next(domain for domain in ("laptop", "canary", "") if main.claim(domain=domain))

    assert lands_in() == ""
    beat(main, "one", "canary")
    assert lands_in() == "canary"
    beat(main, "two", "laptop")
    assert lands_in() == "laptop"
    beat(main, "two", "laptop", accepting=False)
    assert lands_in() == "canary"
    beat(main, "three", "canary")
    main.run(workers.leave(main.keys, "canary", "one"))
    assert lands_in() == "canary"
    main.advance(15_000)
    assert lands_in() == ""
    main.maintain()
    assert not main.left_over() & {"workers", "domains"}


@pytest.mark.parametrize("budget", [1, 8])
def test_domains_with_backlogs_share_the_budget(store, budget):
    main = store(budget=budget)
    main.submit(500), main.submit(500, domains=["canary"])
    running, served = {"": main.claim(8), "canary": []}, Counter()
    for _ in range(20):
        for domain in ("canary", "", "", ""):
            running[domain] = main.claim(8, map(succeed, running[domain]), domain=domain)
            served[domain] += len(running[domain])
    assert served["canary"] >= 19 * budget // 2
    assert served[""] >= 10


def test_a_share_that_nobody_collects_goes_back(store):
    main = store(budget=1)
    main.submit(5), main.submit(domains=["canary"])
    claims = main.claim()
    main.claim(domain="canary")
    assert main.claim(1, map(succeed, claims)) == []
    main.advance(2500)
    assert main.claim()


def test_slot_waiters_get_their_turn_in_order_beside_a_backlog(store):
    main = store(budget=1)
    main.submit(100)
    claims = main.claim()
    assert (main.acquire("first"), main.acquire("second")) == (None, None)
    assert main.claim(1, map(succeed, claims)) == []
    assert main.acquire("second") is None
    assert main.acquire("first")
    main.release("first")
    assert main.acquire("second") is None, "the workers' turn"
    assert main.claim(1, map(succeed, main.claim())) == []
    assert main.acquire("second")


def test_a_job_that_always_fails_cannot_keep_the_breaker_open(store):
    main = store(budget=5, breaker=Breaker(min_calls=1, cooldown=1))
    main.submit()
    main.exchange(settle=[fail(*main.claim())])
    [poison] = main.submit()
    main.advance(1000)
    [trial] = main.claim(5)
    main.exchange(settle=[trial.failed_trial(ERROR, b" fault")])
    assert main.offer(["early"], call=True).breaker_open
    main.advance(1000)
    assert main.claim(5) == []
    assert main.offer(["healthy"], call=True).letters == "+"
    assert main.offer(["another"], call=True).breaker_open
    [again] = main.claim(5, [succeed(*main.claim(5))])
    assert (ids([again]), again.attempt, main.metrics().breaker) == ([poison], 1, "closed")


def test_pages_cover_every_outcome_once_newest_first(store):
    main = store(budget=7)
    main.submit(40)
    ended = []
    while claims := main.claim(7):
        main.exchange(settle=[fail(claims[0]), *map(succeed, claims[1:])])
        ended += ids(claims)
    for which, expected in (("ended", ended), ("dead", ended[::7])):
        listed, cursor = main.run(jobs.page(main.keys, which, 4, None))
        while cursor:
            page, cursor = main.run(jobs.page(main.keys, which, 4, cursor))
            listed += page
        assert listed == expected[::-1]


def test_a_last_error_with_a_broken_file_name_can_be_cancelled(store):
    main = store(budget=1)
    [job] = main.submit()
    main.exchange(settle=[main.claim()[0].retried(5, ErrorInfo("OSError", "caf\udce9"))])
    assert main.run(jobs.cancel(main.keys, job))
    assert "caf\\udce9" in main.info(job).error.message


def test_hangs_that_a_deadline_ends_open_the_breaker_and_holders_pass_it_half_open(store):
    main = store(budget=3, breaker=Breaker(min_calls=2, cooldown=1))
    hung = main.submit(2, deadline=500)
    main.claim(2)
    main.advance(500)
    main.run(jobs.collect(main.keys, hung))
    assert (main.metrics().breaker, main.acquire("early", waits=False)) == ("open", None)
    main.advance(1000)
    assert main.acquire("later")


def test_jobs_of_unknown_tasks_keep_their_turns_and_outlast_a_day_if_a_worker_knows_them(store):
    main = store(budget=1)
    main.submit(300, task="b", key="A")
    [quiet] = main.submit(task="b", key="B")
    while main.exchange(1).startable:
        pass
    started, claims = [], []
    for _ in range(30):
        claims = main.claim(1, map(succeed, claims), tasks="b")
        started += ids(claims)
        main.advance(DAY // 24)
        main.maintain(recover=False)
    assert (quiet in started[:2], main.metrics().dead) == (True, 0)


def test_a_raised_key_budget_frees_capped_keys(store):
    main = store(budget=10, key_budget=1)
    main.submit(5, key="A")
    main.claim(5)
    main.declare(budget=10, key_budget=3)
    main.maintain()
    assert len(main.claim(5)) == 2


def test_a_worker_replaces_only_the_schedules_of_its_own_tasks(store):
    main = store(budget=1, schedules=["a hourly", "b daily"])
    main.declare(budget=1, schedules=["b weekly"])
    due = [
        main.run(jobs.fire_schedule(main.keys, name, task=name[0]))[1] for name in ("a hourly", "b daily", "b weekly")
    ]
    assert due == [0, None, 0]


def test_a_lease_whose_work_may_run_on_is_extended_once(store):
    main = store(budget=1, lease=30, on_outage="finish")
    main.submit()
    [claim] = main.claim()
    for _ in range(2):
        main.advance(60_000)
        assert main.maintain().recovered == 0
        assert main.renew([claim]).lost == []
    main.advance(60_000)
    assert main.maintain().recovered == 0
    main.advance(5001)
    assert main.maintain().recovered == 1


def test_a_stray_copy_of_a_push_that_had_to_sweep_first_queues_nothing_twice(store):
    main = store(budget=2, max_queue=2)
    main.submit(2, deadline=100)
    main.advance(100)

    def with_a_late_copy(plan):
        stray = next(plan)
        sweep = plan.send((yield stray))
        again = plan.send((yield sweep))
        yield stray
        yield again

    main.run(with_a_late_copy(jobs.submit(main.keys, main.sender.next(), task="a", jobs=[NewJob("once", b"\n.")])))
    assert ids(main.claim(2)) == ["once"]


def test_a_waiter_that_has_died_is_forgotten_with_nobody_behind_it(store):
    main = store(budget=1)
    assert (bool(main.acquire("holder")), main.acquire("dead")) == (True, None)
    main.advance(3000)
    main.maintain()
    assert not main.left_over() & {"waiters", "waiter_times"}

"""The rate and the breaker."""

from fleet import Breaker
from fleet.store import jobs
from tests.support.stores import ERROR, fail, ids, succeed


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


def test_a_job_that_always_fails_cannot_keep_the_breaker_open(store):
    main = store(budget=5, breaker=Breaker(min_calls=1, cooldown=1))
    main.submit()
    main.exchange(settle=[fail(*main.claim())])
    [failing] = main.submit()
    main.advance(1000)
    [trial] = main.claim(5)
    main.exchange(settle=[trial.failed_trial(ERROR, b" fault")])
    assert main.offer(["early"], call=True).breaker_open
    main.advance(1000)
    assert main.claim(5) == []
    assert main.offer(["healthy"], call=True).letters == "+"
    assert main.offer(["another"], call=True).breaker_open
    [again] = main.claim(5, [succeed(*main.claim(5))])
    assert (ids([again]), again.attempt, main.metrics().breaker) == ([failing], 1, "closed")


def test_hangs_that_a_deadline_ends_open_the_breaker_and_holders_pass_it_half_open(store):
    main = store(budget=3, breaker=Breaker(min_calls=2, cooldown=1))
    hung = main.submit(2, deadline=500)
    main.claim(2)
    main.advance(500)
    main.run(jobs.collect(main.keys, hung))
    assert (main.metrics().breaker, main.acquire("early", waits=False)) == ("open", None)
    main.advance(1000)
    assert main.acquire("later")

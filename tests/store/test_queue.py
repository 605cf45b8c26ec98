"""Deadlines, retries and delays, as the queue sees them."""

from tests.support.stores import ERROR, ids, succeed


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

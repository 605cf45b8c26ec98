"""A pending job is stored, and waits outside the queue until it is asked for."""

from fleet.store import jobs
from tests.support.stores import DAY, ids, large


def test_a_pending_job_is_never_shed_takes_no_room_and_does_not_start(store):
    main = store(budget=5, max_queue=2, key_max_queue=1)
    pending = main.submit(5, key="k", pending=True, payload=large("argument"))
    queued = main.submit(3)
    for _ in range(2):
        main.advance(15 * DAY)
        main.maintain()
    assert (len(pending), ids(main.claim(5)), len(queued)) == (5, queued, 2)
    assert {main.info(job).state for job in pending} == {"pending"}
    assert main.run(jobs.page(main.keys, "pending", 10, None)) == (pending, None)


def test_pending_jobs_are_queued_in_order_as_there_is_room(store):
    main = store(budget=5, max_queue=2)
    main.twice = True
    pending, started = main.submit(5, pending=True), []
    for expected in (2, 4, 5):
        assert main.enqueue_pending(pending) == expected
        started += ids(main.claim(5))
    assert started == pending


def test_jobs_that_are_not_pending_are_passed_over(store):
    main = store(budget=5)
    [running] = main.submit()
    main.claim()
    cancelled, last = main.submit(2, pending=True, key="k")
    assert main.cancel(cancelled)
    assert main.enqueue_pending(["missing", running, cancelled, last, last]) == 5
    assert (ids(main.claim(5)), main.size("pending")) == ([last], 0)


def test_a_delay_and_a_deadline_count_from_the_submit(store):
    main = store(budget=5)
    [delayed], [late] = main.submit(pending=True, delay=1000), main.submit(pending=True, deadline=500)
    main.advance(500)
    main.maintain()
    assert main.enqueue_pending([delayed, late]) == 2
    assert (main.info(delayed).state, main.info(late).state) == ("delayed", "expired")
    main.advance(500)
    assert ids(main.claim(5)) == [delayed]


def test_a_pending_job_holds_its_unique_value(store):
    main = store(budget=1)
    [job] = main.submit(pending=True, unique="u")
    assert main.offer(["other"], unique="u").twin == job


def test_a_pending_job_is_not_dispatched(store):
    main = store(budget=1)
    assert main.offer(["job"], pending=True, dispatch="caller").claim_reply is None
    assert main.info("job").state == "pending"


def test_a_repair_leaves_it_pending(store):
    main = store(budget=1)
    [job] = main.submit(pending=True, key="k")
    main.client.hset(main.keys.state, "writes:begun", 0)
    main.maintain()
    assert (main.claim(), main.info(job).state) == ([], "pending")


def test_many_large_records_are_queued_in_bounded_steps(store):
    main = store(budget=1)
    pending = main.submit(300, pending=True, payload=bytes(30_000))
    plan = jobs.enqueue_pending(main.keys, pending)
    main.run(command for command in [next(plan)])
    assert main.metrics().queued < 50
    assert (main.enqueue_pending(pending), main.metrics().queued) == (300, 300)

"""Leases: when they end, who may settle them, and what one exchange carries."""

from tests.support.stores import succeed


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


def test_one_exchange_carries_a_bounded_load(store):
    main = store(budget=10)
    main.submit(4, payload=b"x" * 3 * 2**20)
    reply = main.exchange(10)
    assert (len(reply.claim_reply.claims), reply.startable) == (2, 2)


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

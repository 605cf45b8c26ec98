"""A late copy of a request changes nothing."""

import contextlib

import pytest

from fleet.model.records import NewJob
from fleet.model.settings import ProfileSettings
from fleet.store import deletion, jobs, profiles, work
from fleet.store.calls import Sender
from fleet.store.keys import registry
from fleet.transport.plans import Refusal
from tests.support.stores import ids


def test_a_stray_copy_of_an_old_request_does_nothing(store):
    main = store(budget=5)
    main.submit(5)
    stray = main.sender.next()
    main.claim(1)
    with pytest.raises(Refusal, match="LATE_COPY"):
        main.run(work.exchange(main.keys, stray, worker="w", tasks="a", free=3))
    assert (main.metrics().queued, main.metrics().in_flight) == (4, 1)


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


def test_a_second_copy_of_a_cancel_spares_a_later_job_with_the_same_id(store):
    main = store(budget=1)
    main.offer(["import"], chosen_ids=True)

    def sent_again_after_the_id_is_reused(plan):
        yield (command := next(plan))
        main.run(jobs.forget(main.keys, main.sender.next(), "import"))
        main.offer(["import"], chosen_ids=True)
        with pytest.raises(StopIteration) as end:
            plan.send((yield command))
        return end.value.value

    assert main.run(sent_again_after_the_id_is_reused(jobs.cancel(main.keys, Sender().next(), "import")))
    assert main.info("import").state == "queued"


def test_a_profile_stays_listed_if_a_deletion_ends_while_it_is_being_declared(store, server):
    main = store(budget=1)
    server.client.delete(main.keys.state, registry(main.keys.namespace))

    def with_a_deletion(plan):
        reply = None
        with contextlib.suppress(StopIteration):
            while (command := plan.send(reply)).words[0] != b"SADD":
                reply = yield command
            reply = yield command
            main.run(deletion.unlist(main.keys))
            while True:
                reply = yield plan.send(reply)

    main.run(with_a_deletion(profiles.declare(main.keys, ProfileSettings(budget=1), "producer")))
    assert server.client.sismember(registry(main.keys.namespace), main.keys.profile)

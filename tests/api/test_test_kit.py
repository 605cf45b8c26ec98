"""What the test kit puts in place of real time and real waiting."""

import os
import time

import pytest

from fleet import Fleet, ResultTimeout
from fleet.testing import Harness


def test_a_job_with_a_timeout_runs_to_its_end_in_the_test_process(harness):
    @harness.app.profile("main", budget=1).task(timeout=0.01)
    def slow():
        time.sleep(0.05)
        return os.getpid()

    assert (slow.call(), slow.dispatch().result) == (os.getpid(), os.getpid())


def test_drain_does_not_wait_for_a_lease_that_only_the_clock_can_end(harness):
    main = harness.app.profile("main", budget=1)
    task = main.task(lambda: 1, name="one")
    slot, job = main.acquire(), task.submit()
    harness.advance(31)
    assert (harness.drain(), job.status()) == (0, "queued")
    slot.release()
    assert job.result() == 1


def test_after_the_harness_a_wait_no_longer_runs_jobs():
    with Fleet("memory://") as app:
        task = app.profile("main", budget=1).task(lambda: 1, name="one")
        with Harness(app):
            assert task.submit().result(timeout=0) == 1
        job = task.submit()
        with pytest.raises(ResultTimeout, match="did not end within"):
            job.result(timeout=0)
        assert (app.drain(), job.result()) == (1, 1)

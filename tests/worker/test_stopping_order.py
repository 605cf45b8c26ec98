"""What a stop may meet halfway: a request whose reply has not come, or a call of `start`."""

import threading

import pytest

from fleet import FleetError, Worker
from fleet.store import work
from fleet.transport.plans import pause
from fleet.worker import heartbeat
from tests.support.servers import until


def test_expired_jobs_are_logged_if_the_stop_comes_before_the_reply_that_names_them(app, monkeypatch, caplog):
    take_expired, taken = work.take_expired, threading.Event()

    def with_first_reply_delayed(*args):
        expired = yield from take_expired(*args)
        if expired.jobs and not taken.is_set():
            taken.set()
            yield pause(60)
        return expired

    monkeypatch.setattr(work, "take_expired", with_first_reply_delayed)
    monkeypatch.setattr(heartbeat, "_CALLER_SECONDS", 0)
    task = app.profile("main", budget=1).task(lambda: None, name="late")
    job = task.options(deadline=0.001).submit()
    until(lambda: job.status() == "expired")
    with Worker(app) as worker:
        worker.start("main")
        assert taken.wait(30)
    assert sum(job.id in message for message in caplog.messages) == 1


def test_a_worker_that_is_draining_serves_no_further_profile(app, tmp_path):
    def hold():
        (tmp_path / "started").touch()
        until((tmp_path / "go").exists)

    job = app.profile("main", budget=1).task(hold).submit()
    app.profile("other", budget=1).task(lambda: None, name="other")
    with Worker(app) as worker:
        worker.start("main")
        until((tmp_path / "started").exists)
        worker._on_loop(lambda supervisor: supervisor.stop(float("inf")), None)
        try:
            with pytest.raises(FleetError, match="has stopped or is stopping"):
                worker.start("other")
        finally:
            (tmp_path / "go").touch()
    assert job.status() == "succeeded"


def test_waits_that_time_out_leave_nothing_behind(app):
    app.profile("main", budget=1).task(lambda: None, name="task")
    with Worker(app) as worker:
        worker.start("main")
        assert not any(worker.wait(0) for _ in range(5))
        assert not (worker._ended._done_callbacks or worker._ended._waiters)

"""What a stop may meet halfway: a request whose reply has not come, or a call of `start`."""

import threading

from fleet import Worker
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

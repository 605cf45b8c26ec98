"""Wherever in Fleet's client or in logging a stop lands, the next job of that child can use both."""

import os
import random

from tests.support.servers import until

POINTS = int(os.environ.get("FLEET_TEST_SEEDS", 12))
KINDS = ("result", "slot", "submit", "dispatch", "logging")

# Python looks for signals as a call begins, and as a call into C returns. The task calls the signal's handler at one
# such point. It is then put back, and its second run is the next job.
TASKS = """
    import logging

    logger = logging.getLogger("shop")
    logger.propagate = False
    logger.addHandler(logging.FileHandler(os.devnull))
    main, other = app.profile("main", budget=1), app.profile("other", budget=1000, lease=600)
    inner = other.task(lambda: 1, name="inner")

    def use(kind, ended):
        if kind == "slot":
            with other.slot():
                pass
        elif kind == "result":
            app.job(ended).result(20)
        elif kind == "logging":
            logger.warning("x")
        elif kind == "submit":
            inner.options(domain="nobody").submit()
        else:
            inner.dispatch()

    def run_to(stop_at, kind, ended):
        job, passed = fleet.current_job(), 0

        def count(frame, event, argument):
            nonlocal passed
            passed += event in ("call", "c_return")
            if passed == stop_at and not job.stop_reason:
                job.host.note_stop(str(job.token).encode(), "cancelled")
                signal.getsignal(signal.SIGURG)(signal.SIGURG, frame)

        sys.setprofile(count)
        try:
            use(kind, ended)
        finally:
            sys.setprofile(None)
        return passed

    @main.task(timeout=60)
    def stopped_at(point, kind, ended):
        use(kind, ended)
        if point and not (marker := HERE / f"{kind}-{point}").exists():
            marker.touch()
            try:
                return run_to(point, kind, ended)
            except fleet.Stopped:
                note("stopped", kind)
                raise
        thread = threading.Thread(target=use, args=(kind, ended))
        thread.start()
        thread.join()
        return run_to(0, kind, ended)
"""


def test_the_next_job_can_use_the_client_and_no_slot_is_lost(project):
    tasks, chance = project.load(TASKS), random.Random(0)
    ended = tasks.inner.dispatch().job.id
    project.worker()
    for kind in KINDS:
        points = range(1, tasks.stopped_at.call(0, kind, ended))
        chosen = chance.sample(points, min(POINTS, len(points)))
        jobs = tasks.stopped_at.submit_many([(point, kind, ended) for point in chosen])
        assert [job.wait().error for job in jobs] == [None] * len(jobs)
    until(lambda: tasks.app.metrics()["other"].in_flight == 0)
    assert {note.details[0] for note in project.notes("stopped")} == set(KINDS)

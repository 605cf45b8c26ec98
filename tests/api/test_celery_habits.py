"""What somebody types out of habit from Celery gets an error that names Fleet's way."""

import pytest

from tests.support.servers import until


def test_a_method_of_celery_points_to_fleets(app):
    task = app.profile("main", budget=1).task(lambda: None, name="nothing")
    job = task.submit()
    for owner, name, advice in [(task, "delay", "submit"), (job, "get", "result"), (app, "task", "app.profile")]:
        assert not hasattr(owner, name)
        with pytest.raises(AttributeError, match=advice):
            getattr(owner, name)


@pytest.mark.parametrize(
    ("words", "advice"), [("fleet worker", "fleet-worker tasks:app"), ("fleet-worker tasks:app -Q mail", "use -p")]
)
def test_a_command_of_celery_points_to_fleets(project, words, advice):
    done = project.run(*words.split())
    assert done.returncode == 2 and advice in done.stderr


def test_a_worker_says_when_it_lacks_a_task(project):
    tasks = project.load("""
        main = app.profile("main", budget=1, executor="thread")
        known = main.task(lambda: 1, name="known")
    """)
    worker = project.worker()
    job = tasks.app.submit("main", "added_since")
    until(lambda: "task added_since of profile main is not in this worker's code" in worker.log)
    assert tasks.known.call() == 1 and job.cancel()
    assert worker.log.count("not in this worker's code") == 1

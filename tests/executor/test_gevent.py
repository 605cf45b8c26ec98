"""With gevent's patching, a worker runs its jobs or says at once why it cannot."""

import pytest

from tests.support.servers import until

PATCH = "from gevent import monkey; monkey.patch_all()\n"
TASKS = """
    from concurrent.futures import ThreadPoolExecutor

    main = app.profile("main", budget=2, executor=EXECUTOR)

    @app.on("succeeded")
    def heard(info):
        note("heard")

    def report(error, info):
        time.sleep(0.01)
        note("on_error")

    @main.task(on_error=report)
    DEF job(divisor):
        time.sleep(0.01)
        return 1 / divisor
"""


def load(project, executor, kind="def", patch=PATCH):
    """Only other processes are patched."""
    tasks = project.load(TASKS.replace("EXECUTOR", executor).replace("DEF", kind))
    path = project.folder / "tasks.py"
    path.write_text(patch + path.read_text())
    return tasks


@pytest.mark.parametrize(
    ("executor", "kind", "patch"),
    [
        ("'process'", "def", PATCH),
        ("'async'", "async def", PATCH),
        ("'thread'", "def", PATCH.replace("()", "(thread=False)")),
    ],
    ids=["process", "async", "real threads"],
)
@pytest.mark.compat
def test_jobs_hooks_listeners_and_the_log_work(project, executor, kind, patch):
    tasks = load(project, executor, kind, patch)
    worker = project.worker()
    assert tasks.job.submit(1).result(30) == 1
    assert tasks.job.submit(0).wait(30).state == "failed"
    project.noted("heard")
    project.noted("on_error")
    worker.stop()
    assert "has stopped" in worker.log


@pytest.mark.parametrize("executor", ["'thread'", "'async'", "ThreadPoolExecutor()"])
def test_a_worker_refuses_jobs_that_need_threads(project, executor):
    job = load(project, executor).job.submit(1)
    worker = project.start("fleet-worker", "tasks:app")
    assert worker.wait() == 1
    assert "which gevent has patched" in worker.log
    assert 'executor="process"' in worker.log
    assert job.status() == "queued"


def test_a_child_that_is_patched_later_refuses_them_too(project):
    tasks = load(project, "'thread'", patch="")
    with (project.folder / "tasks.py").open("a") as file:
        file.write(f"@app.on_child_start\ndef patch():\n    {PATCH}")
    job = tasks.job.submit(1)
    worker = project.worker()
    until(lambda: "which gevent has patched" in worker.log)
    assert job.status() == "queued"


def test_a_patched_producer(project):
    load(project, "None")
    project.worker()
    calls = "[gevent.spawn(call, 1) for call in (job.call, job.dispatch) * 3]"
    done = project.run(
        "python", "-c", f"from tasks import job; import gevent; print(len([each.get() for each in {calls}]))"
    )
    assert done.stdout == "6\n", done.stderr

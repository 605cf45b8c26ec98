"""The backend for django.tasks."""

import pytest

from tests.contrib.django_sites import FILES, python, shell, write
from tests.support.servers import until

pytestmark = pytest.mark.django6

BACKEND = {
    "config/settings.py": """
        TASKS = {
            "default": {
                "BACKEND": "fleet.contrib.django.backend.FleetBackend",
                "QUEUES": ["default", "mail"],
                "OPTIONS": {
                    "APP": "config.jobs:app",
                    "PROFILES": {"default": "work"},
                    "DEFAULTS": {"retry_delay": 60},
                    "TASKS": {"shop.tasks.flaky": {"retries": 1}},
                },
            },
            "now": {"BACKEND": "django.tasks.backends.immediate.ImmediateBackend"},
        }
    """,
    "shop/tasks.py": """
        import asyncio, fleet
        from asgiref.sync import sync_to_async
        from django.db import transaction
        from django.tasks import task

        class Refused(Exception): ...

        @task
        def echo(*args, **kwargs):
            return args, kwargs

        @task(queue_name="mail", priority=5, takes_context=True)
        async def store(context, text):
            await models.Row.objects.acreate(text=text)
            result = context.task_result
            return [context.attempt, result.id, result.status, result.args, result.task.priority]

        @task(takes_context=True)
        def flaky(context, failures):
            if context.attempt <= failures:
                raise Refused("no")
            return context.attempt

        @task
        def unserializable():
            return {1}

        @task
        def forgets():
            transaction.atomic().__enter__()

        @task
        async def forgets_async():
            await sync_to_async(forgets.func)()

        @task
        def snooze():
            raise fleet.Snooze(60)

        @task
        async def hang():
            await asyncio.sleep(60)

        @task(backend="now")
        def elsewhere():
            return fleet.current_job().profile
    """,
}

TESTS = """
import datetime
import pytest
from asgiref.sync import async_to_sync
from django.core.checks import run_checks
from django.tasks import TaskResultStatus as Status, default_task_backend, signals, task
from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist, TaskResultMismatch
from django.utils import timezone
from django.utils.safestring import SafeString

import fleet
from config.jobs import app, work
from fleet.contrib.django.backend import FleetBackend
from shop.models import Row
from shop.tasks import Refused, count, echo, flaky, forgets, forgets_async, snooze, store, unserializable

@pytest.fixture(autouse=True)
def harness(fleet_harness, db):
    return fleet_harness(app)

@pytest.fixture
def heard():
    found, receivers = [], []
    for name in ("enqueued", "started", "finished"):
        def receive(sender, task_result, name=name, **kwargs):
            found.append((name, sender, task_result.status))
        receivers.append(receive)
        getattr(signals, f"task_{name}").connect(receive)
    yield found

def test_a_result_from_start_to_end(harness, heard):
    chosen = echo.using(priority=-7, queue_name="mail")
    result = chosen.enqueue((1, SafeString("a")), task=b"text", to={1: None})
    given = [[1, "a"]], {"task": "text", "to": {"1": None}}
    assert result.id.startswith("mail:") and len(result.id) < 64
    for each in (result, echo.get_result(result.id)):
        assert (each.status, each.attempts, each.started_at, each.task) == (Status.READY, 0, None, chosen)
        assert (each.args, each.kwargs) == given
    harness.drain()
    result.refresh()
    for each in (result, default_task_backend.get_result(result.id)):
        assert (each.status, each.return_value, each.attempts, each.errors) == (Status.SUCCESSFUL, list(given), 1, [])
        assert (each.args, each.kwargs, each.task, each.backend) == (*given, chosen, "default")
        assert each.enqueued_at <= each.started_at == each.last_attempted_at <= each.finished_at
    stages = zip(("enqueued", "started", "finished"), (Status.READY, Status.RUNNING, Status.SUCCESSFUL))
    assert heard == [(name, FleetBackend, status) for name, status in stages]

def test_async(harness, heard):
    result = async_to_sync(store.aenqueue)("a")
    harness.drain()
    async_to_sync(result.arefresh)()
    assert result.return_value == [1, result.id, "RUNNING", ["a"], 5]
    assert async_to_sync(store.aget_result)(result.id).is_finished and Row.objects.get().text == "a"
    assert [name for name, _, _ in heard] == ["enqueued", "started", "finished"]

@pytest.mark.parametrize("use_tz", [True, False])
def test_priority_and_run_after(harness, settings, use_tz):
    settings.USE_TZ = use_tz
    moment = timezone.now() + datetime.timedelta(minutes=30)
    later = echo.using(run_after=moment, priority=100).enqueue()
    low, high, plain = (echo.using(priority=priority).enqueue() for priority in (-100, 100.0, 0))
    assert [job.id for job in iter(harness.run_one, None)] == [high.id, plain.id, low.id]
    harness.advance(29 * 60)
    assert harness.drain() == 0
    harness.advance(2 * 60)
    assert harness.drain() == 1
    found = echo.get_result(later.id)
    assert found.task.run_after == moment <= found.started_at

def test_errors_and_retries(harness, heard, caplog):
    recovers, fails, cancelled = flaky.enqueue(1), flaky.enqueue(failures=2), echo.enqueue(1)
    app.job(cancelled.id).cancel()
    harness.drain()
    recovers.refresh()
    assert (recovers.status, recovers.attempts, len(recovers.errors)) == (Status.READY, 1, 1)
    harness.advance(60)
    harness.drain()
    assert flaky.get_result(recovers.id).return_value == 2
    failed = flaky.get_result(fails.id)
    assert (failed.status, failed.attempts, failed.kwargs) == (Status.FAILED, 2, {"failures": 2})
    assert failed.errors[0].exception_class is Refused and "in flaky" in failed.errors[0].traceback
    assert heard.count(("finished", FleetBackend, Status.FAILED)) == 3
    assert all(each.exc_info for each in caplog.records if each.name == "django.tasks" and each.levelname == "ERROR")
    assert echo.get_result(cancelled.id).errors[0].exception_class is fleet.JobCancelled

    heard.clear()
    waits, bad = snooze.enqueue(), unserializable.enqueue()
    harness.drain()
    assert unserializable.get_result(bad.id).errors[0].exception_class is TypeError
    assert snooze.get_result(waits.id).status == Status.READY
    assert heard.count(("finished", FleetBackend, Status.FAILED)) == 1

@pytest.mark.parametrize("forgetful", [forgets, forgets_async])
def test_a_missing_commit_is_signalled_as_a_failure(harness, heard, forgetful):
    result = forgetful.enqueue()
    harness.drain()
    assert "left uncommitted" in forgetful.get_result(result.id).errors[0].traceback
    assert heard[2:] == [("finished", FleetBackend, Status.FAILED)]

def test_bad_input(harness):
    with pytest.raises(TypeError, match="datetime"):
        echo.enqueue(timezone.now())
    with pytest.raises(TypeError, match="failures"):
        flaky.enqueue()
    with pytest.raises(InvalidTask):
        echo.using(queue_name="unknown")
    for result_id in ("", "junk", "work:junk", "other:junk", None, count.submit(1).id):
        with pytest.raises(TaskResultDoesNotExist):
            default_task_backend.get_result(result_id)
    result = echo.enqueue()
    with pytest.raises(TaskResultMismatch):
        flaky.get_result(result.id)
    harness.drain()
    harness.advance(2 * 3600)
    with pytest.raises(TaskResultDoesNotExist):
        result.refresh()

def test_only_defined_tasks_run(harness, tmp_path):
    job = app.submit("work", "os.mkdir", (str(tmp_path / "made"),))
    assert harness.drain() == 0 and not (tmp_path / "made").exists()
    with pytest.raises(TaskResultDoesNotExist):
        default_task_backend.get_result(job.id)
    by_name = app.submit("work", "shop.tasks.echo", (1,))
    harness.drain()
    assert echo.get_result(by_name.id).return_value == [[1], {}]

def late():
    return "late"

def test_checks(settings, harness):
    def problems(**options):
        backend = settings.TASKS["default"]
        found = FleetBackend("default", backend | {"OPTIONS": backend["OPTIONS"] | options}).check()
        return " ".join(f"{each.id} {each.msg}" for each in found)

    assert run_checks() == []
    assert "E001" in problems(APP=None) and "cannot load" in problems(APP="config.jobs:ap")
    assert "not a Fleet" in problems(APP="config.jobs:work") and "did you mean 'PROFILES'" in problems(PROFILE={})
    assert "queue 'default' needs a profile 'wrok'" in problems(PROFILES={"default": "wrok"})
    assert "must be a dict" in problems(TASKS=[]) and "must be a dict" in problems(TASKS={"shop.tasks.echo": 3})
    assert "W002" in problems(TASKS={"shop.tasks.ecoh": {}})
    assert "E002" in problems(APP=f"{__name__}:bare", PROFILES={"default": "mail"})
    assert "E003" in problems(APP=f"{__name__}:bare", PROFILES={"default": "x" * 50})
    task(late)
    assert [(each.id, "test_site.late" in each.msg) for each in run_checks()] == [("fleet.W001", True)]

bare = fleet.Fleet()
bare.profile("mail", budget=1), bare.profile("x" * 50, budget=1)
"""


@pytest.fixture
def site(project):
    write(project, FILES)
    write(project, BACKEND)
    return project


def test_the_backend_in_the_test_kit(site):
    write(site, {"test_site.py": TESTS})
    assert "10 passed" in python(site, "-m", "pytest", "test_site.py", "-W", "error")


def test_the_backend_on_a_worker(site, app):
    options = {"shop.tasks.hang": {"timeout": 0.2}, "shop.tasks.echo": {"every": 0.2}}
    write(site, {"config/settings.py": f"TASKS['default']['OPTIONS']['TASKS'] = {options}"})
    python(site, "manage.py", "migrate", "--run-syncdb")
    site.worker(spec="config.jobs:app")
    script = """
        import asyncio, time, fleet
        from config.jobs import app
        from shop.tasks import echo, elsewhere, hang, store

        def ended(result):
            app.job(result.id).wait(50)
            result.refresh()
            return result

        stored = ended(asyncio.run(store.aenqueue("a")))
        assert stored.return_value == [1, stored.id, "RUNNING", ["a"], 5] and stored.worker_ids[0]
        assert ended(store.using(queue_name="default").enqueue("b")).return_value[3] == ["b"]
        assert ended(elsewhere.using(backend="default").enqueue()).return_value == "work"
        assert ended(hang.using(queue_name="mail").enqueue()).errors[0].exception_class is fleet.TaskTimeout
    """
    shell(site, script)

    def ticks(profile):
        return [info for info in app.results(profile) if info.task == "shop.tasks.echo"]

    assert until(lambda: ticks("work"))[0].error is None
    assert ticks("mail") == []

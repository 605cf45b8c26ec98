"""fleet.contrib.django: set-up, submit_on_commit, receipts and the test kit."""

import pytest

from tests.contrib.django_sites import FILES, python, shell, write

# It dispatches a task with a timeout, which runs in a child. A fork would have the caller's mark.
USE_THE_APP = """
import sys
from django.utils.safestring import SafeString
from config.jobs import app
from shop.tasks import count

sys.only_in_the_caller = True
assert list(app.profiles["mail"].tasks) == ["add"]
rows, value, is_fork = count.dispatch(SafeString("<b>")).result
assert (rows, type(value), is_fork) == (0, SafeString, False)
"""


@pytest.fixture
def site(project):
    write(project, FILES)
    return project


@pytest.mark.compat
def test_a_model_may_import_a_task_wherever_a_process_starts(site):
    shell(
        site, "from django.core.management import call_command\ncall_command('migrate', run_syncdb=True)" + USE_THE_APP
    )
    wsgi = "from django.core.wsgi import get_wsgi_application; get_wsgi_application()"
    python(site, "-c", wsgi + USE_THE_APP, DJANGO_SETTINGS_MODULE="config.settings")

    # Celery's manual has the project's package import its app.
    write(site, {"config/__init__.py": "from config.jobs import app"})
    site.worker("--profile", "mail", spec="config.jobs:app")
    assert shell(site, "from news.tasks import add; print(add.call('one'))") == "1\n"


def test_a_worker_says_what_is_missing_from_the_settings(site):
    write(site, {"config/settings.py": "INSTALLED_APPS.remove('fleet.contrib.django')"})
    done = site.run("fleet-worker", "config.jobs:app")
    assert done.returncode and 'add "fleet.contrib.django" to INSTALLED_APPS' in done.stderr


TESTS = """
import asyncio, contextvars
import pytest
from asgiref.sync import async_to_sync, sync_to_async
from django.db import IntegrityError, connection, connections, transaction
from django.test import TestCase

import fleet
from fleet import receipts
from fleet.contrib.django import submit_on_commit
from fleet.testing import Harness
from config.jobs import app, mail, work
from news.tasks import add
from shop.models import Row
from shop.tasks import count

request = contextvars.ContextVar("request", default=None)
app.on_submit(lambda submission: submission.headers.update(request=request.get()))
really_commits = pytest.mark.django_db(transaction=True, databases=["default", "other"])

def texts():
    return sorted(Row.objects.values_list("text", flat=True))

@pytest.fixture
def harness(fleet_harness):
    return fleet_harness(app)

@work.task
def echo(value):
    return value, dict(fleet.current_job().headers)

@work.task
def wrapper(text):
    return add(text)

@mail.task
async def nested(text):
    await add.aio.dispatch(f"{text} 1")
    return await sync_to_async(add.call)(f"{text} 2")

def on_error(error, info):
    Row.objects.create(text=f"on_error saw {Row.objects.count()}")

@work.task(on_error=on_error)
def fail():
    raise ValueError

@app.on("failed")
async def listener(info):
    if info.task == "fail_quietly":
        await Row.objects.acreate(text=f"listener saw {await Row.objects.acount()}")

@work.task
def fail_quietly():
    raise ValueError

# Each runs twice, to show that the first left nothing behind.
@pytest.mark.parametrize("turn", [1, 2])
def test_jobs_and_hooks_are_inside_the_tests_transaction(db, harness, turn):
    Row.objects.create(text="test")
    assert (add.call("a"), wrapper.call("b"), add.dispatch("c").result, nested.call("d")) == (2, 3, 4, 6)
    for task in (fail, fail_quietly):
        task.submit()
        assert harness.drain() == 1
    assert {"on_error saw 6", "listener saw 7"} < set(texts())
    jobs = [count.submit(None), add.submit("e")]
    assert async_to_sync(app.aio.drain)() == 2
    assert jobs[1].result() == 9 and jobs[0].result()[0] in (8, 9)

class WithDjangosOwnRunner(TestCase):
    def setUp(self):
        self.enterContext(Harness(app))

    async def test_an_async_test(self):
        await Row.objects.acreate(text="test")
        assert (await add.aio.dispatch("a")).result == 2
        assert (await count.aio.dispatch(None)).result[0] == 2

@really_commits
def test_submit_on_commit(harness):
    def submitted():
        harness.drain()
        return [app.job(info.id).result() for info in app.results(work)]

    with pytest.raises(KeyError), transaction.atomic():
        submit_on_commit(echo, "rolled back")
        raise KeyError
    with transaction.atomic():
        with pytest.raises(fleet.BadArguments):
            submit_on_commit(echo, 1, 2)
        with pytest.raises(fleet.EncodeError, match="Row"):
            submit_on_commit(echo, Row.objects.create(text="a"))
        with pytest.raises(fleet.ConfigError, match="takes a Fleet task"):
            submit_on_commit(echo.submit, 1)
        items, token = [1], request.set("r1")
        submit_on_commit(echo.options(headers={"own": "x"}), value=items)
        items.append(2)
        request.reset(token)
        assert submitted() == []
    assert submitted() == [([1], {"own": "x", "request": "r1"})]

    submit_on_commit(echo, "at once")
    assert harness.drain() == 1
    with transaction.atomic("other"):
        transaction.on_commit(echo.prepare("other"), using="other", robust=True)
        assert harness.drain() == 0
    assert harness.drain() == 1

@work.task(retries=1, retry_delay=0)
def die_after_the_commit():
    row_id = receipts.once(connection, lambda: Row.objects.create(text="job").pk)
    if fleet.current_job().attempt == 1:
        raise OSError
    return row_id

@really_commits
def test_receipts(harness):
    receipts.setup(connection)
    assert die_after_the_commit.call() == Row.objects.get().pk

    subject, called = receipts.Subject("ref", "hash"), []

    def work_that_fails():
        transaction.on_commit(lambda: called.append(True))
        Row.objects.create(text="undone")
        Row.objects.create(text="job")

    with transaction.atomic():
        with pytest.raises(IntegrityError):
            receipts.once(connection, work_that_fails, subject)
        assert receipts.once(connection, lambda: "100%", subject) == "100%"
    assert (texts(), called) == (["job"], [])
    assert receipts.once(connections["default"], work_that_fails, subject) == "100%"
    with pytest.raises(fleet.WindowConflict):
        receipts.once(connection, list, receipts.Subject("ref", "another"))
    with pytest.raises(fleet.ConfigError, match="sync_to_async"):
        asyncio.run(receipts.aio.once(connection, list, subject))

    receipts.setup(connections["other"])
    assert receipts.once(connections["other"], lambda: "its own", subject) == "its own"
    assert receipts.prune(connection, 3600) == 0
"""


def run_the_tests(site):
    write(site, {"test_site.py": TESTS})
    assert "5 passed" in python(site, "-m", "pytest", "test_site.py", "-W", "error")


@pytest.mark.compat
def test_a_projects_own_tests_on_sqlite(site):
    run_the_tests(site)


@pytest.mark.extra
def test_a_projects_own_tests_on_postgres(site, shared_postgres):
    database = {"ENGINE": "django.db.backends.postgresql", "HOST": shared_postgres.folder, "USER": "fleet"}
    write(site, {"config/settings.py": f"DATABASES['default'] = {database | {'NAME': 'postgres'}}"})
    run_the_tests(site)

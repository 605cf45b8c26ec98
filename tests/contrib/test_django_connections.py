"""Django's connections from job to job, in an app that has opted into nothing."""

import itertools
import shutil
import sqlite3
import textwrap
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from fleet import State
from tests.support.servers import until

EXECUTORS = ("process", "thread", "async", "own", "forks")
KINDS = ("plain", "coroutine", "wrapper")
POSTGRES = ("default", "kept", "pooled")
LOST = "TransactionManagementError"
# Each way to leave a connection, with the error that its job gets, and the endings of the rows that it stores.
ACTIONS = {
    "raise_with_autocommit_off": ("ValueError", []),
    "return_with_autocommit_off": (LOST, []),
    "return_in_atomic_block": (LOST, []),
    "return_in_broken_transaction": (LOST, []),
    "return_after_closing_in_atomic_block": (LOST, []),
    "return_after_begin": (LOST, []),
    "read_with_autocommit_off": (None, []),
    "commit_by_hand": (None, ["", " callback"]),
}
# Fleet follows the threads of its own children's event loops, and a pool of the user's has loops of its own.
EVERY_WAY = [*itertools.product(EXECUTORS, KINDS), *((executor, "any_thread") for executor in EXECUTORS[:4])]


class Site:
    def __init__(self, project, app, server):
        self.project, self.app, self.server = project, app, server
        shutil.copy(Path(__file__).with_name("django_tasks_module.py"), project.folder / "tasks.py")
        self.sql("CREATE TABLE rows (text TEXT PRIMARY KEY)")
        self.lite("CREATE TABLE rows (text TEXT PRIMARY KEY)")

    def sql(self, statement):
        with psycopg.connect(self.server.dsn, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return [row[0] for row in cursor] if cursor.description else None

    def lite(self, statement):
        with closing(sqlite3.connect(self.project.folder / "lite.db", timeout=30)) as connection:
            return [row[0] for row in connection.execute(statement)]

    def rows(self):
        return {*self.sql("SELECT text FROM rows"), *self.lite("SELECT text FROM rows")}

    def sessions(self, condition):
        return self.sql(f"SELECT pid FROM pg_stat_activity WHERE application_name != '' AND {condition}")

    def start_worker(self, *profiles):
        self.project.worker("--profile", ",".join(profiles))
        until(lambda: len(self.app.workers()) == len(profiles), what="the worker to declare its profiles")

    def submit(self, executor, kind, action, alias, text=""):
        return self.app.submit(executor, kind, (action, alias, text))

    def run(self, script):
        """Runs the script's assertions in a process that has imported the tasks."""
        (self.project.folder / "script.py").write_text("from tasks import *\n" + textwrap.dedent(script))
        done = self.project.run("python", "script.py")
        assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
def site(project, app, postgres, shared_postgres, monkeypatch):
    monkeypatch.setenv("PGHOST", shared_postgres.folder)
    return Site(project, app, shared_postgres)


def error_of(job):
    error = job.wait(60).error
    return error and error.type


def check_what_jobs_leave(site):
    """Every action meets every database, and every way to run a job, and is followed by a job that must be stored."""
    expected, rows = [], set()
    for turn, (executor, kind) in enumerate(EVERY_WAY):
        for place, (action, (error, endings)) in enumerate(ACTIONS.items()):
            alias = (*POSTGRES, "lite")[(turn + place) % 4]
            text = f"{executor} {kind} {action} {alias}"
            expected.append((text, site.submit(executor, kind, action, alias, text), error))
            expected.append((text, site.submit(executor, kind, "write", alias, f"after {text}"), None))
            rows |= {f"after {text}", *(text + ending for ending in endings)}
    assert [(text, error_of(job)) for text, job, _ in expected] == [(text, error) for text, _, error in expected]
    assert site.rows() == rows
    assert site.sessions("state != 'idle'") == []

    lost = site.submit("process", "plain", "write", "manual", "never committed").wait(60).error
    assert "database 'manual' was left uncommitted" in lost.message
    assert error_of(site.submit("process", "plain", "session", "manual")) is None


def check_nothing_is_inherited(site):
    for executor, kind in EVERY_WAY:
        jobs = [site.submit(executor, kind, "change_locale", "kept") for _ in range(2)]
        assert [job.result(60) for job in jobs] == [["en-us", "UTC", 0, True]] * 2, (executor, kind)


def check_how_long_connections_last(site):
    for executor, kind in itertools.product(EXECUTORS, KINDS):
        for alias, count in [("default", 3), ("kept", 1)]:
            found = {site.submit(executor, kind, "session", alias).result(60) for _ in range(3)}
            assert len(found) == count, (executor, kind, alias)
    until(lambda: not site.sessions("application_name = 'default'"), what="connections with no CONN_MAX_AGE to close")


def check_that_all_can_write(site, when):
    ways = [(*way, alias) for way in EVERY_WAY for alias in POSTGRES]
    jobs = {f"{when} {way}": site.submit(*way[:2], "write", way[2], f"{when} {way}") for way in ways}
    assert {text: job.wait(60).error for text, job in jobs.items()} == dict.fromkeys(jobs)
    assert site.rows() >= jobs.keys()


def check_coroutines_side_by_side(site):
    for alias in POSTGRES:
        holder = site.app.submit("together", "hold_a_transaction", (alias, f"held {alias}"))
        until((site.project.folder / f"held {alias}").exists, what="the transaction to open")
        site.submit("together", "coroutine", "write", alias, f"beside {alias}").result(60)
        assert f"beside {alias}" in site.rows()
        holder.cancel()
        until(lambda: not site.sessions("state != 'idle'"), what="the cancelled job's transaction to end")
        assert f"held {alias}" not in site.rows()
    site.submit("together", "outlive", "write", "kept", "after its job")
    until(lambda: "after its job" in site.rows(), what="an asyncio task that outlives its job to write")


def check_hooks(site):
    for _ in range(4):
        job = site.submit("hooked", "plain", "raise_with_autocommit_off", "default")
        wanted = {f"{kind} {job.id}" for kind in ("on_error", "listener", "async listener")}
        until(lambda wanted=wanted: site.rows() >= wanted, what="the hooks' rows")


@pytest.mark.extra
def test_jobs_on_every_executor(site):
    """The checks share one worker, since each of its children takes a second to load Django."""
    site.start_worker(*EXECUTORS, "together", "hooked")
    check_what_jobs_leave(site)
    check_nothing_is_inherited(site)
    check_how_long_connections_last(site)
    check_coroutines_side_by_side(site)
    check_hooks(site)

    site.server.restart()
    check_that_all_can_write(site, "after a restart")
    # An idle timeout ends sessions in the same way.
    site.sql("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE application_name != ''")
    check_that_all_can_write(site, "after a timeout")
    broken = [site.submit(*way, "lose_the_connection", "kept") for way in EVERY_WAY]
    assert {error_of(job) for job in broken} == {"OperationalError"}
    check_that_all_can_write(site, "after an error")


@pytest.mark.extra
def test_queries_that_block_the_loop_and_queries_that_are_stopped(site, monkeypatch):
    monkeypatch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "1")
    site.start_worker("process", "together")
    for _ in range(3):
        assert error_of(site.submit("together", "on_the_loop", "return_with_autocommit_off", "pooled", "lost")) == LOST
    rows = set()
    for action, alias in itertools.product(("sleep_in_transaction", "sleep_in_query"), POSTGRES):
        job = site.submit("process", "plain", action, alias, "stopped")
        until(lambda: site.sessions("wait_event = 'PgSleep'"), what="the query to start")
        job.cancel()
        assert job.wait(60).state is State.CANCELLED
        site.submit("process", "plain", "write", alias, f"{action} {alias}").result(60)
        rows.add(f"{action} {alias}")
        until(lambda: not site.sessions("state != 'idle'"), what="the query to end")
    assert site.rows() == rows


@pytest.mark.extra
def test_around_job_hooks_see_a_missing_commit_and_may_have_a_transaction(site, monkeypatch):
    monkeypatch.setenv("WITH_HOOKS", "1")
    site.start_worker("async")
    rows = set()
    for kind, headers in itertools.product(KINDS, [{}, {"atomic": "yes"}]):
        lost, stored = (
            site.app.submit("async", kind, (action, "default", f"{action} {kind} {headers}"), headers=headers)
            for action in ("return_in_atomic_block", "write")
        )
        assert (error_of(lost), error_of(stored)) == (LOST, None)
        rows |= {f"{lost.id} {LOST}", f"write {kind} {headers}"}
    assert site.rows() == rows
    assert len({site.submit("async", "plain", "session", "kept").result(60) for _ in range(3)}) == 1


@pytest.mark.extra
def test_a_job_in_its_caller_leaves_the_connection_as_it_found_it(site):
    site.run("""
        import signal, threading
        from asgiref.sync import ThreadSensitiveContext, async_to_sync
        from fleet import TaskFailed

        tasks = app.profiles["thread"].tasks

        def error_of(task, *args):
            try:
                task.dispatch(*args)
            except TaskFailed as error:
                return error.type

        for kind in ("plain", "coroutine", "wrapper"):
            task, before = tasks[kind], session("default")
            with transaction.atomic():
                write("default", f"caller of {kind}")
                assert task.dispatch("session", "default", "").result == before
                assert error_of(task, "return_in_atomic_block", "default", "lost") == "TransactionManagementError"
                task.dispatch("write", "default", kind)
            with transaction.atomic():
                task.dispatch("write", "default", "rolled back by the caller")
                transaction.set_rollback(True)
            assert error_of(task, "raise_with_autocommit_off", "default", "lost") == "ValueError"
            assert error_of(task, "return_with_autocommit_off", "default", "lost") == "TransactionManagementError"
            task.dispatch("write", "default", f"after {kind}")
            assert session("default") == before
            assert error_of(task, "lose_the_connection", "default", "") == "OperationalError"
            assert session("default") != before
            with translation.override("de"):
                assert task.dispatch("change_locale", "default", "").result[0] == "de"
                assert (translation.get_language(), timezone.get_current_timezone_name()) == ("de", "UTC")

        # Ctrl-C cancels a coroutine, which can still use the database as it ends.
        @together.task
        async def interrupted():
            try:
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
                await asyncio.sleep(30)
            finally:
                await Row.objects.acreate(text="interrupted")

        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            interrupted.dispatch()
        except KeyboardInterrupt:
            Row.objects.get(text="interrupted").delete()
        else:
            assert False

        # A thread that is started for one job returns its connection to the pool of two.
        connections.close_all()

        async def from_a_loop():
            for kind in ("plain", "coroutine", "wrapper") * 3:
                await tasks[kind].aio.dispatch("session", "pooled", "")
            # As in an ASGI request: an async view, and then a plain one.
            async with ThreadSensitiveContext():
                assert (await sync_to_async(tasks["coroutine"].dispatch)("session", "default", "")).result
                own = await sync_to_async(session)("default")
                assert (await tasks["coroutine"].aio.dispatch("session", "default", "")).result == own

        asyncio.run(from_a_loop())
    """)
    assert site.rows() == {f"{word}{kind}" for kind in KINDS for word in ("", "caller of ", "after ")}


@pytest.mark.extra
def test_a_forked_child_does_not_use_its_parents_connections(site):
    """A script's tasks cannot be imported, so one that has a timeout runs in a fork."""
    site.run("""
        limited = app.profile("limited", budget=1)
        tasks = [limited.task(function, timeout=30) for function in (plain, coroutine)]
        asyncio.run(sync_to_async(session)("default"))
        for alias in ("default", "kept", "pooled"):
            with transaction.atomic(alias):
                own = session(alias)
                for task in tasks:
                    assert task.dispatch("session", alias, "").result != own
                    task.dispatch("write", alias, f"{task.name} {alias}")
                assert session(alias) == own
    """)
    assert site.rows() == {f"{kind} {alias}" for kind in ("plain", "coroutine") for alias in POSTGRES}


@pytest.mark.compat
def test_django_may_be_imported_and_have_no_settings(project, app):
    source = """
        import django.db
        from fleet import Fleet

        app = Fleet()
        work = app.profile("work", budget=1)
        app.on_child_start(lambda: None)

        @work.task
        def plain():
            return 1

        @work.task
        async def coroutine():
            return 2
    """
    (project.folder / "tasks.py").write_text(textwrap.dedent(source))
    project.worker()
    until(app.workers)
    assert [app.submit("work", task).result(60) for task in ("plain", "coroutine")] == [1, 2]
    script = "from tasks import *; print(plain.dispatch().result, coroutine.dispatch().result)"
    assert project.run("python", "-c", script).stdout == "1 2\n"

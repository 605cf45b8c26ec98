"""An app that sets Django up by itself, without fleet.contrib.django. The tests copy it to a project as `tasks.py`.

The database aliases differ in how they connect. The first three write to one table in PostgreSQL.
"""

import asyncio
import gc
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import django
from asgiref.sync import SyncToAsync, sync_to_async
from django.conf import settings
from django.db import IntegrityError, connections, models, transaction
from django.utils import timezone, translation

from fleet import Fleet

HERE = Path(__file__).parent


def postgres(name, max_age=0, autocommit=True, **options):
    address = {"HOST": os.environ["PGHOST"], "USER": "fleet", "NAME": "postgres"}
    chosen = {"CONN_MAX_AGE": max_age, "AUTOCOMMIT": autocommit, "OPTIONS": {"application_name": name, **options}}
    return {"ENGINE": "django.db.backends.postgresql", **address, **chosen}


settings.configure(
    DEBUG=True,
    TIME_ZONE="UTC",
    DATABASES={
        "default": postgres("default"),
        "kept": postgres("kept", max_age=None),
        "pooled": postgres("pooled", pool={"min_size": 2, "max_size": 2, "timeout": 15}),
        "manual": postgres("manual", max_age=None, autocommit=False),
        "lite": {"ENGINE": "django.db.backends.sqlite3", "NAME": HERE / "lite.db", "CONN_MAX_AGE": None},
    },
)
django.setup()


class Row(models.Model):
    text = models.TextField(primary_key=True)

    class Meta:
        app_label = "rows"
        db_table = "rows"


def write(alias, text):
    Row.objects.using(alias).create(text=text)


def ask(alias, sql):
    with connections[alias].cursor() as cursor:
        cursor.execute(sql)
        return cursor.fetchone()[0]


def session(alias, text=""):
    return ask(alias, "SELECT pg_backend_pid()")


def raise_with_autocommit_off(alias, text):
    transaction.set_autocommit(False, alias)
    write(alias, text)
    raise ValueError(text)


def return_with_autocommit_off(alias, text):
    transaction.set_autocommit(False, alias)
    write(alias, text)


def return_in_atomic_block(alias, text):
    transaction.atomic(alias).__enter__()
    write(alias, text)
    transaction.on_commit(partial(write, alias, text + " callback"), alias)


def return_in_broken_transaction(alias, text):
    transaction.set_autocommit(False, alias)
    write(alias, text)
    try:
        write(alias, text)
    except IntegrityError:
        return


def return_after_closing_in_atomic_block(alias, text):
    return_in_atomic_block(alias, text)
    connections[alias].close()


def return_after_begin(alias, text):
    connections[alias].cursor().execute("BEGIN")
    write(alias, text)


def read_with_autocommit_off(alias, text):
    transaction.set_autocommit(False, alias)
    Row.objects.using(alias).count()


def commit_by_hand(alias, text):
    transaction.set_autocommit(False, alias)
    with transaction.atomic(alias):
        write(alias, text)
        transaction.on_commit(partial(write, alias, text + " callback"), alias)
    transaction.commit(alias)


def lose_the_connection(alias, text):
    ask(alias, "SELECT pg_terminate_backend(pg_backend_pid())")


def change_locale(alias, text):
    found = [translation.get_language(), timezone.get_current_timezone_name(), len(connections[alias].queries)]
    translation.activate("fr")
    timezone.activate("Asia/Tokyo")
    session(alias)
    # asgiref has an entry for each job, which must go once nothing refers to the job.
    if len(entries := SyncToAsync.context_to_thread_executor) >= 10:
        gc.collect()
    return [*found, len(entries) < 10]


def sleep_in_transaction(alias, text):
    with transaction.atomic(alias):
        write(alias, text)
        ask(alias, "SELECT pg_sleep(60)")


def sleep_in_query(alias, text):
    ask(alias, "SELECT pg_sleep(60)")


def plain(action, alias, text):
    return globals()[action](alias, text)


async def coroutine(action, alias, text):
    if action == "write":
        await Row.objects.using(alias).acreate(text=text)
        return None
    return await sync_to_async(plain)(action, alias, text)


def wrapper(action, alias, text):
    return coroutine(action, alias, text)


async def any_thread(action, alias, text):
    return await sync_to_async(plain, thread_sensitive=False)(action, alias, text)


app = Fleet()
EXECUTORS = {
    "process": "process",
    "thread": "thread",
    "async": "async",
    "own": ThreadPoolExecutor(1),
    "forks": ProcessPoolExecutor(1, multiprocessing.get_context("fork")),
}
for name, executor in EXECUTORS.items():
    profile = app.profile(name, budget=1, executor=executor)
    for function in (plain, coroutine, wrapper, any_thread):
        profile.task(function)

together = app.profile("together", budget=2)


@together.task
async def hold_a_transaction(alias, text):
    await sync_to_async(return_with_autocommit_off)(alias, text)
    (HERE / text).touch()
    await asyncio.sleep(60)


together.task(coroutine)


@together.task
async def on_the_loop(action, alias, text):
    """It needs DJANGO_ALLOW_ASYNC_UNSAFE."""
    return plain(action, alias, text)


@together.task
async def outlive(action, alias, text):
    async def later():
        await asyncio.sleep(0.05)
        await coroutine(action, alias, text)

    outlive.left = asyncio.create_task(later())


def record(kind, *details):
    """A hook that leaves its connection in use would empty the pool by its third call."""
    write("pooled", f"{kind} {details[-1].id}")


async def record_async(info):
    await sync_to_async(record)("async listener", info)


hooked = app.profile("hooked", budget=1)
hooked.task(plain, on_error=partial(record, "on_error"))
for listener in (partial(record, "listener"), record_async):
    app.on("failed", lambda info, listener=listener: listener(info) if info.profile == "hooked" else None)


def see_the_error(job):
    block = ExitStack()
    if "atomic" in job.headers:
        block.enter_context(transaction.atomic())
    try:
        yield
    except Exception as error:
        write("default", f"{job.id} {type(error).__name__}")
        raise
    finally:
        block.close()


async def see_it_in_a_coroutine(job):
    block = ExitStack()
    if "atomic" in job.headers:
        await sync_to_async(block.enter_context)(transaction.atomic())
    try:
        yield
    except Exception as error:
        await Row.objects.acreate(text=f"{job.id} {type(error).__name__}")
        raise
    finally:
        await sync_to_async(block.close)()


if "WITH_HOOKS" in os.environ:
    app.around_job(lambda job: (see_it_in_a_coroutine if job.is_async else see_the_error)(job))


@app.on_child_start
def use_the_database():
    for alias in ("default", "kept", "pooled"):
        session(alias)


@app.on_child_start
async def use_it_from_a_coroutine():
    await sync_to_async(session)("pooled")


use_the_database()

"""Fleet with Django. Each job makes one query, unless $BENCH_DATABASE, the database's settings in JSON, has no name."""

import json
import os
from typing import Any

from asgiref.sync import sync_to_async
from django.conf import settings
from django.db import connection

from bench.apps import tasks
from fleet import Fleet
from fleet.contrib.django import setup

_DATABASE = json.loads(os.environ["BENCH_DATABASE"])
settings.configure(DATABASES={"default": _DATABASE}, INSTALLED_APPS=["fleet.contrib.django"])


def _query() -> None:
    with connection.cursor() as cursor:
        cursor.execute("SELECT 1")


def plain(number: int, value: Any) -> Any:
    if _DATABASE["NAME"]:
        _query()
    return tasks.quick(number, value)


async def coroutine(number: int, value: Any) -> Any:
    if _DATABASE["NAME"]:
        await sync_to_async(_query)()
    return tasks.quick(number, value)


app = Fleet(tasks.WORK.url)
task = app.profile("bench", budget=1).task(coroutine if os.environ["BENCH_EXECUTOR"] == "async" else plain)
submit, submit_many = task.submit, task.submit_many
setup(app)

"""Docket. Its own command cannot be told how long to keep results, so running this module is the worker."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import click
import uvloop
from docket import ConcurrencyLimit, Docket, Worker

from bench.apps import tasks
from bench.apps.tasks import FEATURE, WORK
from bench.work import BUDGET

new_loop = uvloop.new_event_loop

_LIMIT = ConcurrencyLimit(max_concurrent=BUDGET)

# The default pool of 100 connections runs dry at high concurrency.
_docket = Docket("bench", WORK.url + "?max_connections=1000", execution_ttl=timedelta(hours=WORK.keeps_results))
connect = _docket.__aenter__


async def limited(number: int, value: float, limit: ConcurrencyLimit = _LIMIT) -> Any:
    return await tasks.coroutine(number, value)


task = limited if FEATURE == "budget" else tasks.coroutine


def _key(number: int) -> str | None:
    return f"job-{number}" if FEATURE == "unique" else None


def submit(number: int, value: Any) -> Any:
    return _docket.add(task, key=_key(number))(number, value)


def submit_many(calls: Sequence[tuple[int, Any]]) -> Any:
    return _docket.add_many(_docket.call(task, key=_key(call[0]))(*call) for call in calls)


def result(execution: Any) -> Any:
    return execution.get_result()


@click.command()
@click.option("--concurrency", type=int, required=True)
def main(concurrency: int) -> None:
    async def serve() -> None:
        async with _docket:
            _docket.register(task)
            async with Worker(_docket, concurrency=concurrency) as worker:
                await worker.run_forever()

    uvloop.run(serve())


if __name__ == "__main__":
    main()

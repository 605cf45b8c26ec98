"""Docket, which keeps nothing of a finished job. Its own command cannot be told that, so this module is the worker."""

import os
from collections.abc import Iterable
from datetime import timedelta

import click
import uvloop
from docket import ConcurrencyLimit, Docket, Worker

from bench.apps import work
from bench.contenders import BUDGET

# The default pool of 100 connections runs dry at high concurrency.
_URL = os.environ["BENCH_URL"] + "?max_connections=1000"
_LIMIT = ConcurrencyLimit(max_concurrent=BUDGET)


async def limited(number: int, limit: ConcurrencyLimit = _LIMIT) -> None:
    await work.async_sleep(number)


task = limited if work.KIND == "sleep" else work.async_noop


def _docket() -> Docket:
    return Docket("bench", _URL, execution_ttl=timedelta(0))


def submit(numbers: Iterable[int]) -> None:
    async def in_turn() -> None:
        async with _docket() as docket:
            for number in numbers:
                await docket.add(task)(number)

    uvloop.run(in_turn())


def submit_many(numbers: Iterable[int]) -> None:
    async def at_once() -> None:
        async with _docket() as docket:
            await docket.add_many(docket.call(task)(number) for number in numbers)

    uvloop.run(at_once())


@click.command()
@click.option("--concurrency", type=int, required=True)
def main(concurrency: int) -> None:
    async def serve() -> None:
        async with _docket() as docket:
            docket.register(task)
            async with Worker(docket, concurrency=concurrency) as worker:
                await worker.run_forever()

    uvloop.run(serve())


if __name__ == "__main__":
    main()

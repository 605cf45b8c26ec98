"""Submitting and draining, with Redis a millisecond away."""

import contextlib
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from urllib.parse import urlsplit

import redis

from bench.figures import Figures
from bench.measures.drain import drain, fill
from bench.processes import running
from bench.server import await_answer
from bench.trial import Trial
from chaos.nodes import free_port

# The proxy's own hops and the slack of its timer make up the rest of the millisecond.
_HELD_SECONDS = 0.0009
_PINGS = 100


def remote(trial: Trial) -> Figures:
    def both(distant: Trial) -> Figures:
        return {"rate": drain(distant)["rate"], "submit_rate": fill(replace(distant, seconds=0.5))["submit_rate"]}

    return at_a_distance(trial, both)


def at_a_distance(trial: Trial, measure: Callable[[Trial], Figures]) -> Figures:
    with _proxy(trial) as (url, client):
        added = _round_trip_ms(client) - _round_trip_ms(trial.server.client)
        return measure(trial.at(url)) | {"added_ms": added}


@contextlib.contextmanager
def _proxy(trial: Trial) -> Iterator[tuple[str, redis.Redis]]:
    port = free_port()
    url = f"redis://127.0.0.1:{port}/0"
    command = [sys.executable, "-m", "bench.proxy", str(port), str(urlsplit(trial.server.url).port), str(_HELD_SECONDS)]
    with running(command, trial.folder / "proxy.log", {}) as program, redis.Redis.from_url(url) as client:
        await_answer(program, client, trial.server.client.info("server")["process_id"])
        yield url, client


def _round_trip_ms(client: redis.Redis) -> float:
    times = []
    for _ in range(_PINGS):
        start = time.perf_counter()
        client.ping()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1000

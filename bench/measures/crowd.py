"""How many requests for work one submit causes, among a hundred idle workers of one profile.

Scripts are told apart by how often they are called, so that nothing here depends on their text.
"""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from bench.errors import BenchError
from bench.figures import Figures
from bench.producer import Producer
from bench.trial import Trial
from fleet import Fleet

WORKERS = 100

_WARM_UP, _SUBMITS, _GAP_MS = 5, 30, 100
_IDLE_SECONDS = 3
_MOST_COMMANDS = 5_000_000
_END = "end-of-watch"


@dataclass(frozen=True)
class _Watched:
    # By the script's hash.
    calls: Counter[str]
    seconds: float


def crowd(trial: Trial) -> Figures:
    tally = trial.begin(_WARM_UP + _SUBMITS)
    with trial.producer() as producer, trial.workers(tally, WORKERS) as workers, Fleet(trial.work.url) as app:
        workers.await_that(lambda: len(app.workers()) == WORKERS, "not all workers were listed")
        producer.run(Producer.paced, _WARM_UP, _GAP_MS)
        workers.await_rest()
        idle = _watch(trial, lambda: time.sleep(_IDLE_SECONDS))
        busy = _watch(trial, lambda: producer.run(Producer.paced, _SUBMITS, _GAP_MS))
    # The exchange is the script that submits add most calls to: at least one to claim, and one to settle.
    added = max(calls - idle.calls[script] * busy.seconds / idle.seconds for script, calls in busy.calls.items())
    return {"exchanges": added / _SUBMITS}


def _watch(trial: Trial, action: Callable[[], object]) -> _Watched:
    """Redis buffers what MONITOR sees, so it is read afterwards and takes no CPU from the workers."""
    client, calls = trial.server.client, Counter[str]()
    with client.monitor() as monitor:  # type: ignore[no-untyped-call]
        start = time.monotonic()
        action()
        client.echo(_END)
        seconds = time.monotonic() - start
        for _ in range(_MOST_COMMANDS):
            name, _, rest = monitor.next_command()["command"].partition(" ")
            if name.upper() == "EVALSHA":
                calls[rest.partition(" ")[0]] += 1
            elif rest == _END:
                return _Watched(calls, seconds)
    raise BenchError(f"Redis ran over {_MOST_COMMANDS:,} commands while it was watched")

"""Keeps a producer in a process of its own, since a module in apps/ is set up for one trial as it is imported."""

import contextlib
import multiprocessing
import os
import signal
import sys
import traceback
from collections.abc import Callable, Coroutine, Iterator, Mapping
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any, Concatenate, ParamSpec, TypeVar

from bench.errors import BenchError
from bench.producer import Producer

P = ParamSpec("P")
R = TypeVar("R")


@dataclass(frozen=True)
class ProducerProcess:
    pipe: Connection
    # In seconds, for one action.
    patience: int

    def run(
        self, action: Callable[Concatenate[Producer, P], Coroutine[Any, Any, R]], *args: P.args, **kwargs: P.kwargs
    ) -> R:
        self.pipe.send((action, args, kwargs))
        return self.reply()  # type: ignore[no-any-return]

    def reply(self) -> Any:
        if not self.pipe.poll(self.patience):
            raise BenchError(f"the producer took over {self.patience} s")
        if isinstance(reply := self.pipe.recv(), BenchError):
            raise reply
        return reply


@contextlib.contextmanager
def producer_process(module: str, environment: Mapping[str, str], patience: int) -> Iterator[ProducerProcess]:
    # Forked from a server that has imported this module, which saves a third of a second in each trial.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(theirs, module, environment))
    with theirs:
        process.start()
    try:
        producer = ProducerProcess(ours, patience)
        producer.reply()
        yield producer
    finally:
        process.kill()
        process.join()
        ours.close()


def _serve(pipe: Connection, module: str, environment: Mapping[str, str]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.environ.update(environment)
    sys.path[:0] = filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))
    try:
        producer = Producer(module)
        pipe.send(None)
        while True:
            action, args, kwargs = pipe.recv()
            pipe.send(producer.finish(action(producer, *args, **kwargs)))
    except Exception:
        pipe.send(BenchError(f"the producer failed: {traceback.format_exc()}"))

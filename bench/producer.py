"""Fills a queue from a process of its own, and times that: `python -m bench.producer APP JOBS OUTPUT`."""

import importlib
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

# Untimed: these open the connection and load scripts.
_WARM_UP = 100
_MOST_TIMED_SINGLY = 5000


def _rate(submit: Callable[[range], None], numbers: range) -> float:
    start = time.perf_counter()
    submit(numbers)
    return len(numbers) / (time.perf_counter() - start)


def fill(module: str, jobs: int) -> dict[str, float]:
    app = importlib.import_module(module)
    split = _WARM_UP + min(_MOST_TIMED_SINGLY, jobs // 2)
    app.submit(range(_WARM_UP))
    figures = {"submit": _rate(app.submit, range(_WARM_UP, split))}
    if hasattr(app, "submit_many"):
        figures["submit_many"] = _rate(app.submit_many, range(split, jobs))
    else:
        app.submit(range(split, jobs))
    return figures


if __name__ == "__main__":
    Path(sys.argv[3]).write_text(json.dumps(fill(sys.argv[1], int(sys.argv[2]))))

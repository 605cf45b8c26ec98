"""What the measures of promptness and scale share. They act from this process, on apps/fleet_scale_app.py."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from bench.apps.fleet_scale_app import declare
from bench.contenders import Setting
from bench.figures import Figures
from bench.tally import Tally
from bench.trial import Trial, Workers
from fleet import Fleet


@dataclass(frozen=True)
class Rig:
    trial: Trial
    app: Fleet
    # By profile.
    tasks: Mapping[str, Any]
    tally: Tally

    @contextlib.contextmanager
    def workers(self, profile: str, count: int = 1, options: str = "") -> Iterator[Workers]:
        setting = Setting(f"--grace 0 --url {{url}} -p {profile} {options}")
        with replace(self.trial, app="fleet_scale_app", setting=setting).workers(self.tally, count) as workers:
            pids = {program.process.pid for program in workers.programs}
            workers.await_that(lambda: pids <= {each.pid for each in self.app.workers()}, "a worker was not listed")
            yield workers


def with_rig(measure: Callable[[Rig], Figures]) -> Callable[[Trial], Figures]:
    @functools.wraps(measure)
    def run(trial: Trial) -> Figures:
        app, tasks = declare(trial.work.url)
        with app:
            return measure(Rig(trial, app, tasks, trial.begin(1)))

    return run


def seconds_for(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started

"""What tracing and Django cost a job. The figures are named "row|column", as the report shows them."""

import json
from dataclasses import replace

from bench.contenders import Setting
from bench.figures import Figures
from bench.measures.drain import drain
from bench.trial import Trial
from tests.support.servers import PostgresServer

_SET_UPS = (
    "No integration",
    "OpenTelemetry, sampled",
    "OpenTelemetry, not sampled",
    "Sentry, errors only",
    "Sentry, with tracing",
)
_CPU_TIMES = {"submit_producer_us": "`submit`", "batch_producer_us": "In `submit_many`", "worker_us": "In the worker"}

_CONNECTIONS: dict[str, dict[str, object]] = {
    "No query": {"NAME": ""},
    "One query, with `CONN_MAX_AGE = 600`": {"CONN_MAX_AGE": 600},
    "One query, with a pool": {"OPTIONS": {"pool": True}},
    "One query, connecting anew": {},
}


def tracing(trial: Trial) -> Figures:
    figures: Figures = {}
    for set_up in _SET_UPS:
        found = _drain(trial, "fleet_traced_app", BENCH_SET_UP=set_up)
        figures |= {f"{set_up}|{column}": found[name] for name, column in _CPU_TIMES.items()}
    return figures


def django(trial: Trial) -> Figures:
    """Jobs run one at a time, so the time of one is the inverse of the rate."""
    column = "Coroutine" if trial.contender.name == "fleet-async" else "Plain task"
    server = PostgresServer()
    try:
        base = {"ENGINE": "django.db.backends.postgresql", "HOST": server.folder, "USER": "fleet", "NAME": "postgres"}
        drains = {
            row: _drain(trial, "fleet_django_app", BENCH_DATABASE=json.dumps(base | settings))
            for row, settings in _CONNECTIONS.items()
        }
    finally:
        server.stop()
    return {f"{row}|{column}": 1e6 / found["rate"] for row, found in drains.items()}


def _drain(trial: Trial, app: str, **environment: str) -> Figures:
    return drain(replace(trial, app=app, setting=Setting(environment=environment), seconds=trial.seconds / 2))

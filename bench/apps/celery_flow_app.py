"""celery_app.py with chords and chains."""

from collections.abc import Sequence
from typing import Any

from celery import chain, chord

from bench.apps import tasks
from bench.apps.celery_app import app, task

__all__ = ["app", "call_chain", "fan_in"]

_link = app.task(tasks.link, name="link")
_collect = app.task(tasks.collect, name="collect")

# By default it would also write each step's arguments out as text, for its logs.
_OPTIONS = {"argsrepr": "", "kwargsrepr": ""}


def fan_in(calls: Sequence[tuple[int, Any]]) -> Any:
    return _call(chord([task.signature(call, **_OPTIONS) for call in calls], _collect.signature(**_OPTIONS)))


def call_chain(numbers: Sequence[int], value: Any) -> Any:
    first, *others = numbers
    links = [_link.signature((number,), **_OPTIONS) for number in others]
    return _call(chain(_link.signature((value, first), **_OPTIONS), *links))


def _call(flow: Any) -> Any:
    # By default it would also fetch the result of each earlier step, to look for errors.
    return flow.apply_async().get(follow_parents=False)

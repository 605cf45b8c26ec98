"""Plans that store schedules and fire their ticks. lua/schedules/lib/schedules.lua gives their form."""

import json
import logging
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import unquote

from fleet.model import envelope
from fleet.model.damage import DAMAGE
from fleet.model.job_options import read_label
from fleet.model.records import NewJob
from fleet.model.schedule import Schedule
from fleet.store.calls import Reply, Request, call
from fleet.store.keys import Keys, call_on_keys, schedule_names
from fleet.transport.plans import Plan, plain
from fleet.util import checks
from fleet.util.log_events import event

# How many schedules one script takes.
BATCH = 100
# What became of a tick; see lua/schedules/fire_ticks.lua.
QUEUED, SKIPPED, QUEUE_FULL, KEY_FULL, STALE = "+=qk-"

_DECLARED = "!"
# A guess at Redis's time must not be ahead of it, and this host's clock may be.
_CLOCK_MARGIN_MS = 1000
# When workers come to a schedule whose move was left unfinished.
_MOVE_CHECKS = Schedule(None, 5000, "UTC")


class Move(NamedTuple):
    """A put that has yet to delete its name from other profiles. Until it has, its schedule does not fire."""

    version: str
    profiles: list[str]
    # The schedule's own timing. Meanwhile it is stored with _MOVE_CHECKS.
    when: str


class Stored(NamedTuple):
    """A schedule as Redis holds it. Times are in ms, and 0 stands for never."""

    id: str
    revision: str
    tick: int
    last_tick: int
    last_success: int
    last_job: str | None
    schedule: Schedule
    task: str
    # Checked job options, without the headers, which are in the envelope.
    options: dict[str, Any]
    # Empty for a declared schedule, whose jobs each worker makes from its own code.
    envelope: bytes
    move: Move | None = None

    @property
    def name(self) -> str:
        return declared_task(self.id) or read_label(self.id)


class Tick(NamedTuple):
    """The tick that a schedule is at, ready to be fired."""

    of: Stored
    following_ms: int
    job: NewJob
    # As the submit script takes them.
    options: Mapping[str, object]
    # Of the task, if it declares the schedule.
    aliases: Sequence[str] = ()


class Taken(NamedTuple):
    schedules: list[Stored]
    now_ms: int
    is_full: bool


def declared_task(schedule_id: str) -> str | None:
    """The task that declares this schedule, or None if it was put at run time."""
    return schedule_id[1:] if schedule_id.startswith(_DECLARED) else None


def shown_name(schedule_id: str) -> str:
    """The schedule's name, as text that can be written as UTF-8."""
    return declared_task(schedule_id) or unquote(schedule_id, errors="backslashreplace")


def _read(reply: Reply) -> list[Stored]:
    """Leaves out those that are damaged, so that the others are still listed and fired."""
    found = []
    for schedule_id, state, definition in zip(reply["ids"], reply["states"], reply["definitions"], strict=True):
        if state is None or definition is None:
            continue
        try:
            found.append(_read_one(schedule_id.decode(), state, definition))
        except DAMAGE:
            name = shown_name(schedule_id.decode(errors="replace"))
            event(logging.ERROR, "record_damaged", f"schedule {name!r} is damaged in Redis; put it again, or delete it")
    return found


def _read_one(schedule_id: str, state: bytes, definition: bytes) -> Stored:
    _, revision, _, *times, last_job, when = state.decode().split(" ", 7)
    (tick, last_tick, last_success), (fields, whole) = map(int, times), envelope.split(definition)
    move = Move(*fields["move"]) if "move" in fields else None
    return Stored(
        id=schedule_id,
        revision=revision,
        tick=tick,
        last_tick=last_tick,
        last_success=last_success,
        last_job=last_job if last_tick else None,
        schedule=Schedule.parse(move.when if move else when),
        task=declared_task(schedule_id) or checks.text("its task", fields["task"]),
        options={**fields.get("options", {})},
        envelope=whole,
        move=move,
    )


# Which profile holds a name; see lua/schedules/claim_name.lua


def _call_on_names(script_name: str, namespace: str, **arguments: str) -> Plan[Reply]:
    key = schedule_names(namespace)
    return call_on_keys(script_name, [key], key, arguments, durable=True)


def claim_name(namespace: str, name: str, profile: str) -> Plan[tuple[str, list[str]]]:
    """The version of this change, and the other profiles that may hold the name. `profile` is "" for a delete."""
    reply = yield from _call_on_names("claim_name", namespace, name=name, profile=profile)
    return reply["version"].decode(), [each for each in reply["profiles"].decode().split() if each != profile]


def settle_name(namespace: str, name: str, profile: str, version: str) -> Plan[None]:
    yield from _call_on_names("settle_name", namespace, name=name, profile=profile, version=version)


def profiles_of(namespace: str, name: str) -> Plan[list[str]]:
    """Those that may hold the name."""
    stored: bytes | None = yield plain(b"HGET", schedule_names(namespace), name)
    return (stored or b"").decode().split()[1:]


# Changing schedules


def put(
    keys: Keys, name: str, version: str, schedule: Schedule, task: str, options: Mapping[str, object], whole: bytes
) -> Plan[None]:
    definition = envelope.join({"task": task, "options": dict(sorted(options.items()))}, whole)
    return _put(keys, [(name, schedule, definition)], version, only_missing=False)


def begin_move(keys: Keys, name: str, move: Move, task: str, options: Mapping[str, object], whole: bytes) -> Plan[None]:
    """Stores the schedule in a form that does not fire, and from which any worker can finish the put."""
    definition = envelope.join({"task": task, "options": dict(options), "move": move}, whole)
    return _put(keys, [(name, _MOVE_CHECKS, definition)], move.version, only_missing=False)


def declare_schedules(keys: Keys, declared: Iterable[str], *, only_missing: bool = False) -> Plan[None]:
    """Takes each task's `schedule_name`."""
    rows = [(_DECLARED + task, Schedule.parse(when), b"") for task, when in (each.split(" ", 1) for each in declared)]
    for start in range(0, len(rows), BATCH):
        yield from _put(keys, rows[start : start + BATCH], "0", only_missing=only_missing)


def _put(keys: Keys, rows: Sequence[tuple[str, Schedule, bytes]], version: str, *, only_missing: bool) -> Plan[None]:
    """The first ticks are counted from this host's time, which saves a round trip. Redis checks them by its own."""
    ids, schedules, definitions = zip(*rows, strict=True)
    arguments = {"version": version, "only_missing": int(only_missing), "ids": ids, "definitions": definitions}
    arguments["whens"] = list(map(str, schedules))

    def send(from_ms: int, guessed_ms: int) -> Plan[Reply]:
        times = {"guessed_ms": guessed_ms, "ticks": [str(each.after(from_ms)) for each in schedules]}
        return call("put_schedules", keys, arguments | times, takes_over=True)

    guess = int(time.time() * 1000) - _CLOCK_MARGIN_MS
    if now_ms := (yield from send(guess, guess))["now_ms"]:
        yield from send(now_ms, 0)


def delete(keys: Keys, request: Request, name: str, version: str) -> Plan[bool]:
    arguments = {"sender": request[0], "number": request[1], "id": name, "version": version}
    return bool((yield from call("delete_schedule", keys, arguments))["existed"])


def forget_abandoned(keys: Keys, ids: Sequence[str]) -> Plan[list[str]]:
    """Deletes those of these declared schedules that no worker has fired for a day, and returns their ids."""
    reply = yield from call("forget_schedules", keys, {"ids": [each for each in ids if declared_task(each)]})
    return [each.decode() for each in reply["forgotten"]]


# Reading them


def count(keys: Keys) -> Plan[int]:
    return int((yield plain(b"ZCARD", keys.named("schedule_names"))))


def page(keys: Keys, after: str, limit: int) -> Plan[list[Stored]]:
    """Those whose ids come after this one. It gives fewer than `limit` only at the end."""
    found: list[Stored] = []
    while len(found) < limit:
        reply = yield from _list(keys, f"({after}", limit - len(found))
        if not reply["ids"]:
            break
        found, after = found + _read(reply), reply["ids"][-1].decode()
    return found


def find(keys: Keys, schedule_id: str) -> Plan[Stored | None]:
    return next(
        (each for each in _read((yield from _list(keys, f"[{schedule_id}", 1))) if each.id == schedule_id), None
    )


def _list(keys: Keys, bound: str, limit: int) -> Plan[Reply]:
    return call("list_schedules", keys, {"from": bound, "limit": limit}, durable=False)


# Firing them


def due(keys: Keys, after: str = "") -> Plan[tuple[list[str], float]]:
    """The ids of up to BATCH schedules that are due, and the seconds until one that is not will be."""
    reply = yield from call("due_schedules", keys, {"after": after, "limit": BATCH}, durable=False)
    return [each.decode() for each in reply["ids"]], (reply["next_ms"] or float("inf")) / 1000


def take(keys: Keys, request: Request, ids: Sequence[str]) -> Plan[Taken]:
    reply = yield from call("take_ticks", keys, {"sender": request[0], "number": request[1], "ids": ids}, durable=False)
    return Taken(_read(reply), reply["now_ms"], bool(reply["is_full"]))


def _options(tick: Tick) -> str:
    earlier_ids = [_DECLARED + alias for alias in tick.aliases]
    return json.dumps({**tick.options, "resources": tick.job.resources, "earlier_ids": earlier_ids})


def fire(keys: Keys, request: Request, ticks: Sequence[Tick]) -> Plan[str]:
    """A letter for each tick, such as QUEUED."""
    arguments = {
        "sender": request[0],
        "number": request[1],
        "ids": [tick.of.id for tick in ticks],
        "revisions": [tick.of.revision for tick in ticks],
        "ticks": [str(tick.of.tick) for tick in ticks],
        "followings": [str(tick.following_ms) for tick in ticks],
        "tasks": [tick.of.task for tick in ticks],
        "job_ids": [tick.job.id for tick in ticks],
        "job_keys": [tick.job.key for tick in ticks],
        "envelopes": [tick.job.payload for tick in ticks],
        "options": list(map(_options, ticks)),
    }
    letters: bytes = (yield from call("fire_ticks", keys, arguments))["letters"]
    return letters.decode()

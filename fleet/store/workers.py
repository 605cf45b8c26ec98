"""Plans for the list of workers, and for instructions to them."""

import contextlib
import json
from collections.abc import Mapping

from fleet.model.damage import DAMAGE
from fleet.model.metrics import WorkerInfo
from fleet.store.calls import call
from fleet.store.keys import Keys
from fleet.transport.plans import Plan


def list_workers(keys: Keys) -> Plan[list[WorkerInfo]]:
    reply = yield from call("list_workers", keys, {}, durable=False)
    workers = []
    for member, record in zip(reply["members"], reply["records"], strict=True):
        # A live worker replaces a damaged record with its next heartbeat.
        with contextlib.suppress(*DAMAGE):
            workers.append(_read(keys.profile, member, record, reply["now_ms"]))
    return workers


def _read(profile: str, member: bytes, record: bytes, now_ms: int) -> WorkerInfo:
    domain, _, name = member.decode().partition("/")
    seen_ms, _, slots, _, text = record.split(b" ", 4)
    details = json.loads(text)
    return WorkerInfo(
        name=name,
        profile=profile,
        domain=domain or None,
        slots=int(slots),
        jobs=tuple(details["jobs"]),
        seen_ago=max(0, now_ms - int(seen_ms)) / 1000,
        children=details.get("children", 0),
        load_seconds=details.get("load_seconds"),
        gpus=tuple(details.get("gpus", ())),
        **{field: details[field] for field in ("host", "pid", "state", "executor", "running")},
    )


def instruct(keys: Keys, worker: WorkerInfo, instructions: Mapping[str, object]) -> Plan[bool]:
    """False if the worker is no longer listed."""
    arguments = {"domain": worker.domain or "", "worker": worker.name, "instructions": json.dumps(instructions)}
    return bool((yield from call("instruct", keys, arguments))["found"])


def leave(keys: Keys, domain: str, worker: str) -> Plan[None]:
    yield from call("leave", keys, {"domain": domain, "worker": worker}, durable=False)


def note_autoscaler(keys: Keys, slots: int) -> Plan[None]:
    yield from call("note_autoscaler", keys, {"slots": slots})

"""Plans for the list of workers, and for orders to them."""

import json
from collections.abc import Mapping

from fleet.model.records import WorkerInfo
from fleet.store.calls import script
from fleet.store.keys import Keys
from fleet.transport.plans import Plan


def roster(keys: Keys) -> Plan[list[WorkerInfo]]:
    now_ms, *listed = yield script("roster", keys, durable=False)
    workers = []
    for member, stored in zip(listed[::2], listed[1::2], strict=True):
        domain, _, name = member.decode().partition("/")
        seen_ms, _, slots, _, text = stored.split(b" ", 4)
        record = json.loads(text)
        workers.append(
            WorkerInfo(
                name=name,
                profile=keys.profile,
                domain=domain or None,
                slots=int(slots),
                jobs=tuple(record["jobs"]),
                seen_ago=max(0, now_ms - int(seen_ms)) / 1000,
                **{field: record[field] for field in ("host", "pid", "state", "executor", "running")},
            )
        )
    return workers


def order(keys: Keys, worker: WorkerInfo, orders: Mapping[str, object]) -> Plan[bool]:
    return (yield script("order", keys, worker.domain or "", worker.name, json.dumps(orders))) is not None


def leave(keys: Keys, domain: str, worker: str) -> Plan[None]:
    yield script("leave", keys, domain, worker, durable=False)

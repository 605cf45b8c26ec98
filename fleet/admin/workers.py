"""Plans that list the live workers, and tell one what to do."""

from collections.abc import Mapping

from fleet.admin.listing import Unreadable, one_of_many
from fleet.client.backend import Backend
from fleet.model.metrics import WorkerInfo
from fleet.store import profiles, workers
from fleet.transport.plans import Plan


def list_workers(backend: Backend, unreadable: Unreadable | None = None) -> Plan[list[WorkerInfo]]:
    found: list[WorkerInfo] = []
    for name in (yield from profiles.names(backend.namespace)):
        found += (yield from one_of_many(name, workers.list_workers(backend.keys(name)), unreadable)) or ()
    return sorted(found, key=lambda worker: (worker.name, worker.profile, worker.domain or ""))


def instruct_worker(backend: Backend, worker: WorkerInfo, instructions: Mapping[str, object]) -> Plan[bool]:
    """The worker follows them at its next heartbeat. Returns False if it has left."""
    return workers.instruct(backend.keys(worker.profile), worker, instructions)

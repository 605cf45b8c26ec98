"""Plans that list the live workers, and tell one what to do."""

import contextlib
from collections.abc import Mapping

from fleet.client.backend import Backend
from fleet.errors import UnknownProfile
from fleet.model.metrics import WorkerInfo
from fleet.store import profiles, workers
from fleet.transport.plans import Plan


def list_workers(backend: Backend) -> Plan[list[WorkerInfo]]:
    found = []
    for name in (yield from profiles.names(backend.namespace)):
        with contextlib.suppress(UnknownProfile):
            found += yield from workers.list_workers(backend.keys(name))
    return sorted(found, key=lambda worker: (worker.name, worker.profile, worker.domain or ""))


def instruct_worker(backend: Backend, worker: WorkerInfo, instructions: Mapping[str, object]) -> Plan[bool]:
    """The worker follows them at its next heartbeat. Returns False if it has left."""
    return workers.instruct(backend.keys(worker.profile), worker, instructions)

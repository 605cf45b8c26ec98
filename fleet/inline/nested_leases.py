"""Leases that a job takes through `slot()` or `dispatch`: notes them in its child, and frees them after it."""

import asyncio
import contextlib
from collections.abc import Callable
from functools import partial

from fleet.client.backend import Backend, backend_at
from fleet.errors import FleetError
from fleet.executor import lease_files
from fleet.executor.lease_files import NestedLease
from fleet.model.definitions import ProfileDef
from fleet.store import formats, work
from fleet.store.calls import Sender
from fleet.store.keys import Keys
from fleet.transport.plans import Plan

_TIMEOUT = 30.0
# Higher than any number that the dead sender used, so that Redis ignores its requests that are still on the way.
_LAST_NUMBER = 2**50


def note(
    backend: Backend, profile: ProfileDef, short_id: str, *, sender: str = "", token: str = ""
) -> Callable[[], None]:
    """Returns the function to call once this process has given the lease up itself."""
    if not lease_files.in_child():
        return lambda: None
    lease = NestedLease(str(backend.address), backend.namespace, profile.name, short_id, sender, token)
    return partial(lease_files.discard, lease_files.note(lease))


async def free(leases: list[NestedLease]) -> None:
    """Slots are released, and jobs go back to the queue without using an attempt."""
    await asyncio.gather(*map(_free, leases))


async def _free(lease: NestedLease) -> None:
    # Importing redis is slow, and every child imports this module.
    from fleet.transport.connection_pools import AsyncPool

    if backend := backend_at(lease.address, lease.namespace):
        pool = AsyncPool(backend.connections.server)
        try:
            with contextlib.suppress(FleetError):
                await pool.run(_plan(lease, backend.connections.name), _TIMEOUT)
        finally:
            await pool.close()


def _plan(lease: NestedLease, worker: str) -> Plan[object]:
    keys = Keys(lease.namespace, lease.profile)
    if lease.sender:
        return work.release(keys, (lease.sender, _LAST_NUMBER), lease.short_id)
    put_back = (lease.short_id.encode(), lease.token.encode(), formats.RELEASED, b"")
    return work.exchange(keys, Sender().next(), worker=worker, settle=[put_back], waits=False)

"""Takes one job from its submit to its result, in a profile of its own that is then deleted."""

import asyncio
import contextlib
import time
from typing import TYPE_CHECKING, NamedTuple

from fleet.client.wait_modes import start_in_background
from fleet.errors import FleetError
from fleet.model.settings import ProfileSettings
from fleet.store import health, jobs, profiles, work
from fleet.store.keys import Keys
from fleet.store.senders import Sender
from fleet.transport.plans import Plan
from fleet.util.ids import new_ids

if TYPE_CHECKING:
    from fleet.client.backend import Backend

_TASK = "trial"
_VALUE = b"\xc0"


class Trial(NamedTuple):
    seconds: float
    # Whether a subscriber was told that the job had ended.
    announced: bool


def run(backend: "Backend", slots: range | None) -> Trial:
    """On a Cluster, the profile lives in one of these hash slots. It is never in the list of profiles."""
    keys = health.spare_keys(backend.namespace, slots)
    running = start_in_background(_run(backend, keys))
    try:
        return running.result()
    finally:
        running.cancel()
        # If Redis refuses this, it took no write either, or the trial's own error says more.
        with contextlib.suppress(FleetError):
            backend.run(health.delete(keys))


async def _run(backend: "Backend", keys: Keys) -> Trial:
    link, listener = backend.connections.on_loop, backend.connections.for_leases.listener
    listening, announced = asyncio.Event(), asyncio.Event()

    def hear(message: bytes | None) -> None:
        (listening if message is None else announced).set()

    async def wait_for(event: asyncio.Event) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(event.wait(), backend.timeout)

    await link.run(profiles.configure(keys, ProfileSettings(budget=1), "producer"), backend.timeout)
    listener.subscribe(keys.ended, hear)
    try:
        await wait_for(listening)
        started = time.monotonic()
        await link.run(_one_job(keys), backend.timeout)
        seconds = time.monotonic() - started
        if not listener.polls:
            await wait_for(announced)
        return Trial(seconds, announced.is_set())
    finally:
        listener.unsubscribe(keys.ended, hear)


def _one_job(keys: Keys) -> Plan[None]:
    sender, [short_id] = Sender(), new_ids(1)
    yield from jobs.submit(keys, sender.next(), task=_TASK, jobs=[(short_id, _VALUE)])
    claimed = yield from work.exchange(keys, sender.next(), worker="doctor", tasks=_TASK, free=1)
    if not (claims := claimed.claim_reply.claims):
        raise FleetError("a job was submitted, and could not be claimed")
    yield from work.renew(keys, claims)
    yield from work.exchange(keys, sender.next(), worker="doctor", settle=[claims[0].succeeded(60, 1, _VALUE)])
    yield from work.maintain(keys)
    [outcome] = yield from jobs.collect(keys, [short_id])
    if not isinstance(outcome, bytes):
        raise FleetError("a job was settled, and its result could not be read")

"""Saves and loads checkpoints from the process that runs the job, so that each is in Redis when its call returns."""

from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from fleet.client import outages
from fleet.client.backend import Backend
from fleet.client.wait_modes import AWAITING, BLOCKING, WaitMode, run_blocking
from fleet.model.definitions import ProfileDef
from fleet.store import checkpoints
from fleet.transport.plans import Plan, T


class Checkpoints:
    """One profile's. It implements `fleet.model.definitions.CheckpointStore`."""

    def __init__(self, backend: Backend, profile: ProfileDef) -> None:
        self._backend = backend
        self._profile = profile

    def save(self, short_id: bytes, token: bytes, state: bytes) -> bool:
        return run_blocking(self._save(BLOCKING, short_id, token, state))

    def save_async(self, short_id: bytes, token: bytes, state: bytes) -> Coroutine[Any, Any, bool]:
        return self._save(AWAITING, short_id, token, state)

    def load(self, short_id: bytes) -> bytes:
        return run_blocking(self._load(BLOCKING, short_id))

    def load_async(self, short_id: bytes) -> Coroutine[Any, Any, bytes]:
        return self._load(AWAITING, short_id)

    async def _save(self, waits: WaitMode, short_id: bytes, token: bytes, state: bytes) -> bool:
        keys = self._backend.keys(self._profile.name)
        with self._backend.sender() as sender:
            return await self._persist(waits, partial(checkpoints.save, keys, sender.next(), short_id, token, state))

    async def _load(self, waits: WaitMode, short_id: bytes) -> bytes:
        return await self._persist(waits, partial(checkpoints.load, self._backend.keys(self._profile.name), short_id))

    async def _persist(self, waits: WaitMode, plan: Callable[[], Plan[T]]) -> T:
        backend, seconds = self._backend, outages.survived_seconds(self._profile.settings)
        return await outages.persist(waits, backend, seconds, lambda: waits.plan(backend, plan()))

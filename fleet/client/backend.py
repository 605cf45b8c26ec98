"""An app's way to Redis: made on first use, and made anew in a forked process."""

import os
import threading
import weakref
from typing import TYPE_CHECKING

from fleet.address import Address
from fleet.client import background
from fleet.store.keys import Keys
from fleet.store.plans import Plan, Sender, T

if TYPE_CHECKING:
    from fleet.client.connections import Connections

_backends: "weakref.WeakSet[Backend]" = weakref.WeakSet()
# Finalising a parent's connections could write to sockets that the parent still uses.
_inherited: "list[Connections]" = []


class Backend:
    def __init__(self, address: Address, namespace: str, timeout: float) -> None:
        self.address = address
        self.namespace = namespace
        self.timeout = timeout
        self.senders: list[Sender] = []
        self._lock = threading.Lock()
        self._connections: Connections | None = None
        _backends.add(self)

    @property
    def connections(self) -> "Connections":
        if self._connections is None:
            # Importing redis takes a fifth of a second, which a worker's children rarely need to spend.
            from fleet.client.connections import Connections

            with self._lock:
                self._connections = self._connections or Connections(self.address, self.timeout)
        return self._connections

    def keys(self, profile: str) -> Keys:
        return Keys(self.namespace, profile)

    def run(self, plan: Plan[T]) -> T:
        return self.connections.blocking.run(plan, self.timeout)

    async def arun(self, plan: Plan[T]) -> T:
        return await background.await_(self.connections.on_loop.run(plan, self.timeout))

    def move_to(self, address: Address) -> None:
        if address != self.address:
            self.close()
            self.address, self._connections = address, None

    def close(self) -> None:
        if self._connections is not None:
            self._connections.close()

    def forget_parent(self) -> None:
        if self._connections is not None:
            _inherited.append(self._connections)
        self._lock, self._connections, self.senders = threading.Lock(), None, []


def _after_fork() -> None:
    for backend in _backends:
        backend.forget_parent()


os.register_at_fork(after_in_child=_after_fork)

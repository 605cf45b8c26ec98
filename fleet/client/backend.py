"""An app's way to Redis: made on first use, and made anew in a forked process."""

import os
import threading
import weakref
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from fleet.store.keys import SET_CLOCK, Keys
from fleet.store.senders import Sender
from fleet.transport.address import Address
from fleet.transport.plans import Plan, T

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
        # Both for fleet.testing: scripts read a clock that the test sets, and a wait runs the jobs itself.
        self.set_clock = False
        self.in_place_of_waiting: Callable[[], object] | None = None
        self._keys: dict[str, Keys] = {}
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
        """For the app's own profiles, which are few."""
        if profile not in self._keys:
            self._keys[profile] = self.other_keys(profile)
        return self._keys[profile]

    def other_keys(self, profile: str) -> Keys:
        return self._keys.get(profile) or Keys(self.namespace, profile, SET_CLOCK if self.set_clock else ())

    def sender(self) -> Sender:
        """For a `with` block. Senders are reused, so that Redis holds few receipts."""
        try:
            return self.senders.pop()
        except IndexError:
            return Sender(self.senders)

    def run(self, plan: Plan[T]) -> T:
        return self.connections.blocking.run(plan, self.timeout)

    def move_to(self, address: Address, *, set_clock: bool = False) -> None:
        if address != self.address or set_clock or self.set_clock:
            self.close()
            self.address = replace(address, provider=self.address.provider)
            self.set_clock, self._connections, self._keys = set_clock, None, {}

    def close(self) -> None:
        if self._connections is not None:
            self._connections.close()

    def forget_parent(self) -> None:
        if self._connections is not None:
            _inherited.append(self._connections)
        self._lock, self._connections, self.senders = threading.Lock(), None, []


def backend_at(address: str, namespace: str) -> Backend | None:
    """One in this process for the Redis that is shown as `address`; if possible, one for this namespace."""
    found = [backend for backend in _backends if str(backend.address) == address]
    return max(found, key=lambda backend: backend.namespace == namespace, default=None)


def _after_fork() -> None:
    for backend in _backends:
        backend.forget_parent()


os.register_at_fork(after_in_child=_after_fork)

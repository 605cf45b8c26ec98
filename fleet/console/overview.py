"""Every profile's card. Reading them costs a script each, so pages that ask at the same time share one reading."""

import asyncio
import math
import time
from typing import Any

from fleet.api.app import Fleet
from fleet.console import page_data
from fleet.console.asking import ask
from fleet.coordinator import published_metrics
from fleet.coordinator.published_metrics import PublishedMetrics
from fleet.errors import FleetError, UnknownProfile
from fleet.store import profiles

# A reading is reused for this many times as long as it took, which bounds the load from any number of pages.
_REST = 4
_LONGEST_REST = 3.0


class Overview:
    def __init__(self, app: Fleet) -> None:
        self._app = app
        self._reading: asyncio.Task[list[dict[str, Any]]] | None = None
        self._good_until = math.inf

    async def read(self) -> list[dict[str, Any]]:
        if self._reading is None or (self._reading.done() and time.monotonic() >= self._good_until):
            self._reading = asyncio.create_task(self._read())
        return await asyncio.shield(self._reading)

    def forget(self) -> None:
        """After an action, whose effect the next reading must show."""
        self._reading = None

    async def _read(self) -> list[dict[str, Any]]:
        started, self._good_until = time.monotonic(), 0
        names = await ask(self._app, profiles.names(self._app.namespace))
        published = await ask(self._app, published_metrics.read(self._app.namespace, names))
        found = await asyncio.gather(*(self._card(name, published.get(name)) for name in names))
        ended = time.monotonic()
        # A reading that was forgotten meanwhile must not prolong its successor, which may have failed.
        if self._reading is asyncio.current_task():
            self._good_until = ended + min(_REST * (ended - started), _LONGEST_REST)
        return [card for card in found if card]

    async def _card(self, name: str, published: PublishedMetrics | None) -> dict[str, Any] | None:
        try:
            live = await ask(self._app, profiles.snapshot(self._app.backend.keys(name)))
        except UnknownProfile:
            return None
        except FleetError as error:
            return page_data.unreadable_card(name, error)
        return page_data.profile_card(live, published)

"""Fetches the payloads that were too large to come with their claims. Their leases are renewed meanwhile."""

import asyncio
from collections.abc import Iterable
from functools import partial
from typing import Protocol

from fleet.engine.session import Session
from fleet.errors import FleetError
from fleet.store import jobs

# More would share a slow connection, and all be late.
_AT_ONCE = 4
# If Redis saw the deadline pass first, it would take the job for one that had run.
_BEFORE_DEADLINE = 0.05


class DownloadOwner(Protocol):
    """Gets one of these calls for each download."""

    def downloaded(self, token: bytes, payload: bytes) -> None: ...
    def download_expired(self, token: bytes) -> None: ...
    def download_dropped(self, token: bytes) -> None: ...


class Downloads:
    def __init__(self, session: Session, owner: DownloadOwner) -> None:
        self.under_way: dict[bytes, asyncio.Task[None]] = {}
        self._session = session
        self._owner = owner
        self._turns = asyncio.Semaphore(_AT_ONCE)

    def add(self, token: bytes, short_id: bytes, expires_at: float | None) -> None:
        self.under_way[token] = asyncio.create_task(self._fetch(token, short_id, expires_at))

    def drop(self, tokens: Iterable[bytes]) -> None:
        for token in tokens:
            if download := self.under_way.pop(token, None):
                download.cancel()
                self._owner.download_dropped(token)

    async def _fetch(self, token: bytes, short_id: bytes, expires_at: float | None) -> None:
        payload, expired = None, False
        try:
            async with asyncio.timeout_at(expires_at and expires_at - _BEFORE_DEADLINE), self._turns:
                payload, _ = await self._session.persist(partial(jobs.payload, self._session.keys, short_id.decode()))
        except FleetError:
            pass  # the next exchange meets the same error, and reports it
        except TimeoutError:
            expired = True
        if self.under_way.pop(token, None) is None:
            return
        if expired:
            self._owner.download_expired(token)
        elif payload is None:
            self._owner.download_dropped(token)
        else:
            self._owner.downloaded(token, payload)

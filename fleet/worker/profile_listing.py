"""Keeps a profile in the namespace's list of profiles, by which the commands and the coordinator find it."""

import asyncio

from fleet.engine.session import MAX_BACK_OFF, Session
from fleet.store import profiles

_RELIST_SECONDS = 60.0
_TIMEOUT = 2


async def keep_listed(session: Session) -> None:
    """A loop of its own, because on a Cluster the list may be on another shard, which is down or has lost it."""
    while True:
        listed = await session.attempt(profiles.enlist(session.keys), _TIMEOUT)
        await asyncio.sleep(_RELIST_SECONDS if listed else MAX_BACK_OFF)

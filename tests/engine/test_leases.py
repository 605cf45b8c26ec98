"""When leases are renewed, with Redis's replies in the test's hands."""

import asyncio
import time
from unittest.mock import MagicMock

from fleet.engine.leases import Leases
from fleet.store.work import Renewed


def test_the_next_renewal_goes_by_the_lease_that_the_last_one_gave():
    """A reply that was overtaken by another may have left the length from before a change in the session."""

    async def play():
        renewals = asyncio.Queue()

        async def persist(plan):
            renewals.put_nowait(plan)
            return Renewed(0.004, [], []), time.monotonic()

        session = MagicMock(lease=0.004, persist=persist)
        leases = Leases(session, MagicMock())
        leases.add([b"1"], time.monotonic())
        session.lease = 3600
        renewing = asyncio.create_task(leases.renew())
        async with asyncio.timeout(10):
            await renewals.get()
            await renewals.get()
        renewing.cancel()

    asyncio.run(play())

"""All the connections that one app has in one process."""

from fleet.address import Address
from fleet.client import background
from fleet.client.waiting import Waiting
from fleet.store.links import AsyncLink, BlockingLink
from fleet.store.server import Server


class Connections:
    def __init__(self, address: Address, timeout: float) -> None:
        self.server = Server(address)
        self.blocking = BlockingLink(self.server)
        # These two belong to the background loop.
        self.on_loop = AsyncLink(self.server)
        self.waiting = Waiting(self.server, self.on_loop, timeout)

    def close(self) -> None:
        async def close_on_loop() -> None:
            await self.waiting.close()
            await self.on_loop.close()

        self.blocking.close()
        background.wait(close_on_loop())

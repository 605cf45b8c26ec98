"""All that one app has open in one process."""

from concurrent.futures import Future
from typing import TYPE_CHECKING

from fleet.client import background
from fleet.client.result_watcher import ResultWatcher
from fleet.engine import session
from fleet.executor.callbacks import Callbacks
from fleet.transport.address import Address
from fleet.transport.connection_pools import AsyncPool, BlockingPool
from fleet.transport.server import Server
from fleet.util.identity import process_name

if TYPE_CHECKING:
    from fleet.inline.inline_runner import InlineRunner
    from fleet.inline.slot_manager import SlotManager


class Connections:
    def __init__(self, address: Address, timeout: float) -> None:
        self.name = process_name()
        self.server = Server(address)
        self.blocking = BlockingPool(self.server)
        self.error_hooks = Callbacks("on_error", threads=32)
        self.started_hooks: dict[object, Future[bool]] = {}
        # The rest belongs to the background loop.
        self.on_loop = AsyncPool(self.server)
        self.for_leases = session.Connections(self.server, in_caller=True)
        self.waiting = ResultWatcher(self.on_loop, self.for_leases.listener, timeout)
        self.inline_runners: dict[str, InlineRunner] = {}
        self.holdings: dict[str, SlotManager] = {}

    def close(self) -> None:
        async def close_on_loop() -> None:
            await self.waiting.close()
            # Whoever still holds a lease goes on renewing it.
            for name, inline_runner in list(self.inline_runners.items()):
                if inline_runner.close_if_idle():
                    del self.inline_runners[name]
            for name, holding in list(self.holdings.items()):
                if holding.close_if_idle():
                    del self.holdings[name]
            await self.on_loop.close()
            await self.for_leases.close()

        self.blocking.close()
        background.start(close_on_loop()).result()

"""Connections die while they are idle, and new ones work."""

import asyncio

import pytest

from fleet.transport import connection_pools
from fleet.transport.address import parse_address
from fleet.transport.connection_pools import CONNECTIONS, AsyncPool
from fleet.transport.plans import plain
from fleet.transport.server import Server


def read(key):
    return (yield plain(b"EXISTS", key))


@pytest.mark.parametrize("fate", ["close", "silence"])
def test_a_resend_does_not_try_one_dead_connection_after_another(proxy, monkeypatch, fate):
    new_connection = connection_pools.new_connection

    def connect(*args):
        proxy.lose = lambda request: None
        return new_connection(*args)

    async def use():
        pool = AsyncPool(Server(parse_address(proxy.url)))
        await asyncio.gather(*(pool.run(read(b"key"), 20) for _ in range(CONNECTIONS)))
        # Every request is lost until there is a new connection.
        monkeypatch.setattr(connection_pools, "new_connection", connect)
        proxy.lose = lambda request: fate
        try:
            return await pool.run(read(b"key"), 4)
        finally:
            await pool.close()

    assert asyncio.run(use()) == 0
    assert proxy.lost <= 1

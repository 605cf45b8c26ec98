"""Plans that examine the servers themselves."""

import contextlib
import statistics
import time
from typing import NamedTuple

from fleet.address import show_place
from fleet.errors import Unavailable
from fleet.store.info import Info
from fleet.store.plans import Command, Plan, Route

_PINGS = 21


class Health(NamedTuple):
    info: Info
    round_trip: float
    # Whether a Cluster stops as a whole when one shard does. Managed services may not say.
    needs_every_shard: bool


def shards() -> Plan[dict[str, int]]:
    """A slot of each primary in a Cluster, by the primary's address."""
    ranges = yield Command((b"CLUSTER", b"SLOTS"), None)
    return {show_place(((host or b"").decode(), port)): low for low, _, (host, port, *_), *_ in sorted(ranges)}


def examine(route: Route) -> Plan[Health]:
    info, times, setting = Info((yield Command((b"INFO",), route))), [], []
    for _ in range(_PINGS):
        started = time.perf_counter()
        yield Command((b"PING",), route)
        times.append(time.perf_counter() - started)
    if info.get("cluster_enabled") == "1":
        with contextlib.suppress(Unavailable):
            setting = yield Command((b"CONFIG", b"GET", b"cluster-require-full-coverage"), route)
    return Health(info, statistics.median(times), b"yes" in setting)

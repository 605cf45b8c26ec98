"""Plans that examine the servers themselves."""

import contextlib
import statistics
import time
from typing import NamedTuple

from fleet.address import show_place
from fleet.errors import Unavailable
from fleet.store.info import TRAILING_SECONDS, Info
from fleet.store.plans import Command, Plan, Route

_PINGS = 21


class Health(NamedTuple):
    info: Info
    round_trip: float
    # Whether a Cluster stops as a whole when one shard does; None if it will not say.
    needs_every_shard: bool | None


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
    # A WAIT that cannot be met is a pause.
    if replicas := len(info.replicas):
        due = info.offset
        for _ in range(round(TRAILING_SECONDS * 10)):
            info.due_offset = due
            if not any(replica.behind for replica in info.replicas):
                break
            yield Command((b"WAIT", b"%d" % (replicas + 1), b"100"), route)
            info = Info((yield Command((b"INFO",), route)))
        info.due_offset = due
    if info.get("cluster_enabled") == "1":
        with contextlib.suppress(Unavailable):
            setting = yield Command((b"CONFIG", b"GET", b"cluster-require-full-coverage"), route)
    return Health(info, statistics.median(times), b"yes" in setting if setting else None)

"""Plans that examine the servers themselves."""

import contextlib
import statistics
import time
from typing import NamedTuple

from fleet.errors import Unavailable
from fleet.store.keys import Keys
from fleet.transport import scripts
from fleet.transport.address import show_place
from fleet.transport.cluster import slot_of
from fleet.transport.info import TRAILING_SECONDS, Info
from fleet.transport.plans import Command, Plan, Route, plain
from fleet.util.ids import new_ids

_PINGS = 21


class Health(NamedTuple):
    info: Info
    round_trip: float
    # Whether a Cluster stops as a whole when one shard does; None if it will not say.
    needs_every_shard: bool | None


def shards() -> Plan[dict[str, range]]:
    """Some slots of each primary in a Cluster, by the primary's address."""
    ranges = sorted((yield Command((b"CLUSTER", b"SLOTS"), None)), key=lambda each: each[1] - each[0])
    return {
        show_place(((host or b"").decode(), port)): range(low, top + 1) for low, top, (host, port, *_), *_ in ranges
    }


def spare_keys(namespace: str, slots: range | None) -> Keys:
    """The keys of a profile that nobody uses, in one of these slots."""
    while True:
        keys = Keys(namespace, f"doctor-{new_ids(1)[0].lower()}")
        if slots is None or slot_of(keys.state) in slots:
            return keys


def delete(keys: Keys) -> Plan[None]:
    yield plain(b"DEL", *map(keys.named, scripts.key_types()))


def examine(route: Route) -> Plan[Health]:
    info, times, setting = Info((yield Command((b"INFO",), route))), [], []
    for _ in range(_PINGS):
        started = time.perf_counter()
        yield Command((b"PING",), route)
        times.append(time.perf_counter() - started)
    # Waiting for one replica more than there are makes WAIT take its whole timeout, while the replicas report.
    if replicas := len(info.replicas):
        due = info.offset
        for _ in range(round(TRAILING_SECONDS * 10)):
            info.due_offset = due
            if not any(replica.behind for replica in info.replicas):
                break
            try:
                yield Command((b"WAIT", b"%d" % (replicas + 1), b"100"), route)
            except Unavailable:
                # Without WAIT there is no time for replicas to report, so none can be called behind.
                due = 0
                break
            info = Info((yield Command((b"INFO",), route)))
        info.due_offset = due
    if info.get("cluster_enabled") == "1":
        with contextlib.suppress(Unavailable):
            setting = yield Command((b"CONFIG", b"GET", b"cluster-require-full-coverage"), route)
    return Health(info, statistics.median(times), b"yes" in setting if setting else None)

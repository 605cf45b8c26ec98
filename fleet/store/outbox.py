"""Plans that relay the messages of flows from one profile's outbox to another profile; see lua/flows/."""

import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from fleet.errors import NewerFormat, Unavailable, UnknownProfile
from fleet.store.calls import Reply, call
from fleet.store.keys import Keys
from fleet.transport.plans import Plan, pause

# Is told that a profile has messages for these receivers.
OnWaiting = Callable[[str, list[str]], None]
# Runs a plan for a profile, which it declares first if Redis does not know it.
Declaring = Callable[[str, Callable[[], Plan[Any]]], Plan[Any]]

# For how long a caller relays: if a worker has heard of the messages, and if none has.
_BESIDE_WORKER_SECONDS = 0.1
ALONE_SECONDS = 10.0
_TAKEN_PAUSE_SECONDS = 0.005


def receivers(reply: Reply) -> list[str]:
    """Takes the reply of a script that may have written to the outbox."""
    return (reply.get("outbox") or b"").decode().split()


def _as_it_is(profile: str, plan: Callable[[], Plan[Any]]) -> Plan[Any]:
    return plan()


def forward(
    source: Keys, receiver: str, on_waiting: OnWaiting, declaring: Declaring, goes_on: Callable[[], bool]
) -> Plan[float | None]:
    """Delivers until nothing is left. If another relay is at it, returns the seconds after which that may have died."""
    if receiver == source.profile:
        on_waiting(receiver, receivers((yield from call("advance_flows", source, {}, durable=False))))
        return None
    delivered = b""
    while True:
        arguments = {"receiver": receiver, "delivered": delivered, "wants_more": not delivered or goes_on()}
        taken = yield from call("take_messages", source, arguments)
        if not taken["batches"]:
            return taken["ask_again_ms"] and taken["ask_again_ms"] / 1000  # type: ignore[no-any-return]
        sent = {"source": source.profile, "repeat_before": taken["repeat_before"], "batches": taken["batches"]}
        deliver = partial(call, "deliver_messages", source.of(receiver), sent, takes_over=True)
        try:
            reply = yield from declaring(receiver, deliver)
        except UnknownProfile:
            if not (reply := (yield from call("return_messages", source, {"receiver": receiver})))["is_deleted"]:
                raise
            on_waiting(source.profile, receivers(reply))
            return None
        delivered = reply["delivered"]
        on_waiting(receiver, receivers(reply))


def flush(keys: Keys, waiting: list[str], seconds: float, declaring: Declaring = _as_it_is) -> Plan[None]:
    """Relays these messages, and those that follow from them, for a caller that cannot count on a worker.

    What it cannot deliver stays in the outbox for a worker, so it raises no error for that.
    """
    until, routes = time.monotonic() + seconds, deque[tuple[str, str]]()

    def on_waiting(source: str, names: list[str]) -> None:
        routes.extend([(source, name) for name in names if (source, name) not in routes and name not in unreachable])

    def goes_on() -> bool:
        return time.monotonic() < until

    unreachable: set[str] = set()
    on_waiting(keys.profile, waiting)
    while routes and goes_on():
        source, receiver = routes.popleft()
        try:
            if (yield from forward(keys.of(source), receiver, on_waiting, declaring, goes_on)):
                yield pause(_TAKEN_PAUSE_SECONDS)
                on_waiting(source, [receiver])
        except (NewerFormat, Unavailable, UnknownProfile):
            unreachable.add(receiver)


def flush_after(keys: Keys, reply: Reply) -> Plan[None]:
    """Takes the reply to a change that a caller has made, such as a cancel."""
    if waiting := receivers(reply):
        yield from flush(keys, waiting, _BESIDE_WORKER_SECONDS if reply["relay_is_told"] else ALONE_SECONDS)

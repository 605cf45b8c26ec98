"""Calls a profile's scripts, and deals with their refusals."""

import time
from collections.abc import Sequence
from typing import Any, Self

from fleet.errors import FleetError, NewerFormat, Unavailable, UnknownProfile
from fleet.model.resources import over_limit
from fleet.store import deleted_keys, migrations
from fleet.store.keys import Keys
from fleet.transport.plans import Plan, Refusal, Word
from fleet.util.ids import new_ids

Reply = dict[str, Any]

# A sender and its number. A request keeps both until it is answered, even after a refusal, because an earlier copy of
# it may still arrive and be accepted.
Request = tuple[str, int]


class Sender:
    """Numbers requests, so that Redis can tell a repeat. It may have only one under way at a time."""

    __slots__ = ("_id", "_number", "_spares")

    def __init__(self, spares: "list[Sender] | None" = None) -> None:
        """At the end of a `with` block it joins `spares`."""
        self._spares = [] if spares is None else spares
        self._id = new_ids(1)[0]
        self._number = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._spares.append(self)

    def next(self) -> Request:
        self._number += 1
        return self._id, self._number


def call(
    name: str,
    keys: Keys,
    arguments: dict[str, Any],
    *,
    durable: bool = True,
    before: Sequence[tuple[Word, ...]] = (),
    takes_over: bool = False,
    one_of_many: bool = False,
) -> Plan[Reply]:
    """Returns the fields of the script's reply. The script's header names them, and its arguments.

    A profile in an older format is upgraded first. That shuts the older release out for good, so it is done only for a
    call that `takes_over`: one that brings or takes work.
    """
    command, started = keys.command(name, arguments, durable, before), time.monotonic()
    assert command.script
    while True:
        try:
            values = yield command._replace(one_of_many=True) if one_of_many else command
        except Refusal as refusal:
            if refusal.code == "DELETING":
                yield from deleted_keys.empty(keys)
            elif refusal.code != "OLDER_FORMAT" or not (
                yield from migrations.upgrade(keys, takes_over=takes_over, patient=arguments.get("role") == "worker")
            ):
                raise _explain(refusal, keys.profile) from None
            continue
        reply = dict(zip(command.script.reply, values))  # noqa: B905 - strict would cost each call 0.2 µs
        if not reply.get("maintain_first"):
            return reply
        # There is no worker to do the maintenance. A large request must be able to arrive before it is due again.
        good_for_ms = round(2000 * (time.monotonic() - started))
        as_producer = {"sender": "", "number": 0, "recover": 0, "domain": "", "heartbeat": ""}
        yield from call("maintain", keys, as_producer | {"good_for_ms": good_for_ms})


def _explain(refusal: Refusal, profile: str) -> FleetError:
    match refusal.code:
        case "UNDECLARED":
            return UnknownProfile(f"{refusal.server} has no profile {profile!r}")
        case "RESULTS_FULL":
            return Unavailable(
                f"{refusal.server} is unavailable: it is nearly out of memory, much of it taken by the results of"
                f" profile {profile!r}; read them, lower keep_result, or discard flows that have failed"
            )
        case "OVER_LIMIT":
            limit, needed, most, *_ = refusal.details
            return over_limit(limit, float(needed), float(most), profile)
        case "NEWER_FORMAT":
            return NewerFormat(
                f"profile {profile!r} is stored in format {refusal.details[0]}, and this release of Fleet"
                f" reads up to format {refusal.details[1]}; upgrade fleet-worker"
            )
        case "OLDER_FORMAT":
            return Unavailable(
                f"profile {profile!r} is stored in the format of an older release of Fleet; use that release, or shut"
                f" it out for good by starting a worker of this one or running `fleet profile upgrade {profile}`"
            )
    return refusal

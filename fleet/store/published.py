"""Plans for the coordinator's keys. They share the hash tag {namespace}, so one script can fence them all."""

import json
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from fleet.store import migrations, profiles
from fleet.store.keys import Keys, call_on_keys
from fleet.transport.plans import Plan, plain

BATCH = 100


class Publication(NamedTuple):
    profile: str
    fields: Mapping[str, str]
    # The length of each domain's scale list.
    scale: Mapping[str, int]
    point: str = ""


def _key(namespace: str, *parts: str) -> bytes:
    return ":".join([f"{{{namespace}}}", *filter(None, parts)]).encode()


def _call(name: str, keys: Sequence[bytes], route: bytes, /, **arguments: object) -> Plan[dict[str, Any]]:
    return call_on_keys(name, keys, route, arguments)


def lead(namespace: str, name: str, lease: float) -> Plan[bytes | None]:
    """The term, if this coordinator leads. A lease of 0 gives the lead up."""
    key = _key(namespace, "coordinator")
    ask = partial(_call, "lead", [key], key, name=name, lease_ms=round(lease * 1000), format=migrations.FORMAT)
    reply = yield from ask(upgraded=0)
    # Until a profile has been upgraded, it is only the older release that can measure it.
    if reply["is_older"] and (yield from _is_any_upgraded(namespace)):
        reply = yield from ask(upgraded=migrations.FORMAT)
    term: bytes | None = reply["term"]
    return term


def _is_any_upgraded(namespace: str) -> Plan[bool]:
    for name in (yield from profiles.names(namespace)):
        if (yield from profiles.stored_format(Keys(namespace, name))) == migrations.FORMAT:
            return True
    return False


def publish(namespace: str, term: bytes, points_kept: int, publications: Sequence[Publication]) -> Plan[bool]:
    """False if the term is over, and nothing more was written."""
    for start in range(0, len(publications), BATCH):
        keys, arguments = [_key(namespace, "coordinator")], []
        for profile, fields, scale, point in publications[start : start + BATCH]:
            keys += [_key(namespace, "metrics", profile), _key(namespace, "history", profile)]
            keys += [_key(namespace, "scale", profile, domain) for domain in scale]
            flat = list(chain.from_iterable(fields.items()))
            arguments.append(json.dumps({"fields": flat, "point": point, "scale": list(scale.values())}))
        reply = yield from _call("publish", keys, keys[0], term=term, points_kept=points_kept, publications=arguments)
        if not reply["written"]:
            return False
    return True


def read(namespace: str, names: Sequence[str]) -> Plan[tuple[float, dict[str, dict[str, str]]]]:
    """Redis's time, and the fields of those profiles that have any."""
    found = {}
    for start in range(0, max(1, len(names)), BATCH):
        batch = names[start : start + BATCH]
        keys = [_key(namespace, "metrics", name) for name in batch]
        reply = yield from _call("read_published", keys, _key(namespace))
        for name, stored in zip(batch, reply["hashes"], strict=True):
            if stored:
                lines = stored.decode().split("\n")
                found[name] = dict(zip(lines[::2], lines[1::2], strict=True))
    return reply["now_ms"] / 1000, found


def history(namespace: str, profile: str) -> Plan[list[bytes]]:
    points: list[bytes] = yield plain(b"LRANGE", _key(namespace, "history", profile), "0", "-1")
    return points


def delete(namespace: str, profile: str) -> Plan[None]:
    """For a profile that has been deleted."""
    metrics = _key(namespace, "metrics", profile)
    fields = map(bytes.decode, (yield plain(b"HKEYS", metrics)))
    domains = {"", *(field.split(":")[1] for field in fields if field.startswith("domain:"))}
    scales = [_key(namespace, "scale", profile, domain) for domain in domains]
    yield plain(b"DEL", metrics, _key(namespace, "history", profile), *scales, durable=True)

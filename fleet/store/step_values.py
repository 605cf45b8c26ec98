"""Fetches the values that a step or a flow's result refers to, from whichever profiles have them."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from fleet.model import step_values
from fleet.model.flows import FLOW_MARK
from fleet.model.step_values import MISSING
from fleet.store.keys import Keys
from fleet.store.outcomes import find_blob
from fleet.transport.plans import Plan

_MOST_AT_ONCE = 1000
_MOST_BYTES = 1024 * 1024
_LIST, _OUTCOME = b"*@"


class _Wanted(NamedTuple):
    """A field to read, and the place in a list that its value goes to."""

    field: bytes
    size: int
    holder: list[Any]
    place: int


class Fetched(NamedTuple):
    # As `step_values.read` takes it.
    data: bytes
    # The ids of the jobs whose outcomes had parts of it, by profile.
    sources: dict[str, list[str]]


def fetch(keys: Keys, value: bytes) -> Plan[Fetched]:
    """It reads one level of references at a time, however they are nested."""
    top: list[Any] = [value]
    references, sources = [(top, 0)] if _is_reference(value) else [], defaultdict[str, list[str]](list)
    while references:
        nodes, outcomes = defaultdict[bytes, list[_Wanted]](list), defaultdict[bytes, list[_Wanted]](list)
        for holder, place in references:
            size, profile, name, *count = holder[place][1:].split(b" ")
            if not count:
                outcomes[profile].append(_Wanted(name, int(size), holder, place))
                continue
            ref, _, first = name.partition(b"~")
            items = holder[place] = [MISSING] * int(count[0])
            numbered = enumerate(range(int(first), int(first) + len(items)))
            nodes[profile] += [_Wanted(b"%b~%d" % (ref, number), 0, items, at) for at, number in numbered]
        for profile, wanted in nodes.items():
            yield from _read_nodes(keys.of(profile.decode()), wanted)
        for profile, wanted in outcomes.items():
            sources[profile.decode()] += [each.field.decode() for each in wanted]
            yield from _read_outcomes(keys.of(profile.decode()), wanted)
        read = (each for wanted in (*nodes.values(), *outcomes.values()) for each in wanted)
        references = [(holder, place) for _, _, holder, place in read if _is_reference(holder[place])]
    return Fetched(step_values.pack(top[0]), sources)


def of_node(record: bytes | None) -> bytes:
    return (record and record.partition(b"\n")[2]) or MISSING


def _is_reference(value: bytes) -> bool:
    return value[0] == _LIST or value[0] == _OUTCOME


def _pages(wanted: list[_Wanted]) -> Iterator[list[_Wanted]]:
    start = size = 0
    for end, each in enumerate(wanted, 1):
        size += each.size
        if end - start == _MOST_AT_ONCE or size >= _MOST_BYTES or end == len(wanted):
            yield wanted[start:end]
            start, size = end, 0


def _read_nodes(keys: Keys, wanted: list[_Wanted]) -> Plan[None]:
    for page in _pages(wanted):
        records = yield from keys.read("flow_nodes", [each.field for each in page])
        for (_, _, holder, place), record in zip(page, records, strict=True):
            holder[place] = of_node(record)


def _read_outcomes(keys: Keys, wanted: list[_Wanted]) -> Plan[None]:
    profile = keys.profile.encode()
    for page in _pages(wanted):
        stored = yield from keys.read("outcomes", [each.field for each in page])
        parts = [(outcome or b"").partition(b"\n") for outcome in stored]
        apart = {at: blob[1] for at, part in enumerate(parts) if not part[2] and (blob := find_blob(part[0]))}
        found = yield from keys.read("blobs", list(apart.values()))
        from_blobs = dict(zip(apart, found, strict=True))
        for at, (_, _, holder, place) in enumerate(page):
            line, body = parts[at][0], parts[at][2] or from_blobs.get(at)
            if not body or (words := line.split(b" ", 4))[2] != b"succeeded":
                holder[place] = MISSING
            else:
                holder[place] = body[1:] if body[0] == FLOW_MARK else b"=%b %b\n%b" % (profile, words[3], body)

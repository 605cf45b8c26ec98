"""The arguments of the jobs. A seed decides their contents and their shapes: the fields, their types and the nesting.

NumPy and Pydantic are imported only for the payloads that need them, since every worker imports this module.
"""

import dataclasses
import functools
import string
from collections.abc import Callable
from random import Random
from typing import Any

import msgpack

from bench.work import SLEEP_SECONDS, Work

_ROWS = 200


def _word(rng: Random) -> str:
    return "".join(rng.choices(string.ascii_lowercase, k=rng.randint(3, 7)))


def _words(rng: Random) -> list[str]:
    return [_word(rng) for _ in range(rng.randint(2, 4))]


_LEAVES: dict[Any, Callable[[Random], Any]] = {
    int: lambda rng: rng.randrange(10 ** rng.randint(1, 9)),
    str: lambda rng: " ".join(_words(rng)),
    float: lambda rng: rng.uniform(0, 1000),
    bool: lambda rng: rng.random() < 0.5,
    str | None: lambda rng: rng.choice([None, _word(rng)]),
    list[str]: _words,
}


def _shape(rng: Random, depth: int) -> dict[str, Any]:
    """By field: a type in `_LEAVES`, a shape, or a list that holds one shape."""
    kinds: list[Any] = [int, str, *rng.choices(list(_LEAVES), k=rng.randint(1, 4))]
    if depth:
        inner = _shape(rng, depth - 1)
        kinds.append(rng.choice([inner, [inner]]))
    return {f"{_word(rng)}_{index}": kind for index, kind in enumerate(kinds)}


def _filled(rng: Random, shape: Any) -> Any:
    if isinstance(shape, dict):
        return {name: _filled(rng, kind) for name, kind in shape.items()}
    if isinstance(shape, list):
        return [_filled(rng, shape[0]) for _ in range(rng.randint(1, 2))]
    return _LEAVES[shape](rng)


def _nested(rng: Random, seed: int, size: int) -> dict[str, Any]:
    shapes = Random(seed)
    shape, room = _shape(shapes, shapes.randint(1, 3)), size * rng.randint(4000, 7500)
    document: dict[str, Any] = {"id": _word(rng), "records": []}
    room -= len(msgpack.packb(document))
    while room > 0:
        document["records"].append(record := _filled(rng, shape))
        room -= len(msgpack.packb(record))
    return document


@functools.cache
def row_class(payload: str, seed: int) -> Any:
    """The class of the rows, or None for a payload that has none. Pickle finds it as this module's `Row`."""
    shape = _shape(Random(seed), 0)
    if payload == "dataclasses":
        made: Any = dataclasses.make_dataclass("Row", shape.items())
    elif payload == "models":
        import pydantic

        made = pydantic.create_model("Row", **shape)
    else:
        return None
    made.__module__, globals()["Row"] = __name__, made
    return made


def _rows(payload: str, rng: Random, seed: int, size: int) -> list[Any]:
    shape = _shape(Random(seed), 0)
    return [row_class(payload, seed)(**_filled(rng, shape)) for _ in range(_ROWS * size)]


def _array(shape: tuple[int, ...], dtype: str, rng: Random, seed: int, size: int) -> Any:
    import numpy

    return numpy.random.default_rng(rng.getrandbits(32)).random((shape[0] * size, *shape[1:])).astype(dtype)


@dataclasses.dataclass(frozen=True)
class Payload:
    # From a source of chance, the seed and the size.
    make: Callable[[Random, int, int], Any]
    # Jobs in one batch, and the most that a trial may queue.
    batch: int
    most: int
    # The jobs take turns with this many different values.
    different: int = 16

    def values(self, seed: int, size: int = 1) -> list[Any]:
        rng = Random(f"values {seed}")
        return [self.make(rng, seed, size) for _ in range(self.different)]


PAYLOADS = {
    "small": Payload(lambda rng, seed, size: _LEAVES[str](rng), 1000, 1_000_000),
    "nested": Payload(_nested, 200, 100_000),
    "dataclasses": Payload(functools.partial(_rows, "dataclasses"), 50, 50_000),
    "models": Payload(functools.partial(_rows, "models"), 50, 50_000),
    "bytes": Payload(lambda rng, seed, size: rng.randbytes(size * rng.randint(680_000, 720_000)), 10, 1500),
    "vector": Payload(functools.partial(_array, (384,), "f4"), 500, 300_000),
    "array": Payload(functools.partial(_array, (1250, 1000), "f8"), 1, 60, different=1),
    "array-bytes": Payload(lambda rng, seed, size: rng.randbytes(size * 10_000_000), 1, 60, different=1),
    "sleep": Payload(lambda rng, seed, size: SLEEP_SECONDS, 1000, 12_000),
    "sleep-5ms": Payload(lambda rng, seed, size: 0.005, 1000, 30_000),
}


def payload_of(work: Work) -> Payload:
    """A trial may queue fewer of a larger payload, so that it takes no more memory than at the usual size."""
    usual = PAYLOADS[work.payload]
    most = usual.most if work.payload == "small" else usual.most // work.size
    return dataclasses.replace(usual, batch=work.count(usual.batch), most=most)


def answer(value: Any) -> Any:
    """What a job returns: the README's count of words for a string, and else its argument."""
    return len(value.split()) if type(value) is str else value


def is_answer(result: Any, value: Any) -> bool:
    expected = answer(value)
    if type(result) is not type(expected):
        return False
    if hasattr(expected, "dtype"):
        return bool(result.dtype == expected.dtype and result.shape == expected.shape and (result == expected).all())
    return bool(result == expected)

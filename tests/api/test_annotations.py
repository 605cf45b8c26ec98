"""A class that a task's annotations name can be its argument, however the annotation is written."""

import sys
import textwrap
import types

import pytest

pytestmark = pytest.mark.compat

PRELUDE = """
import collections, dataclasses, functools, typing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Generic, Literal, NamedTuple, Optional, TypedDict, TypeVar
import pydantic

if TYPE_CHECKING:
    import numpy
    from web import Context

T = TypeVar("T")

@dataclass
class Order:
    id: int

value = Order(1)
"""
# These name what only a type checker sees, so before Python 3.14 they need the import from __future__.
LAZY = {
    "optional": "def task(x: Order, c: Context | None = None): return x",
    "union": "def task(x: Order | Context): return x",
    "dotted": "def task(x: numpy.ndarray | Order): return x",
    "missing attribute": "def task(x: collections.Missing | Order): return x",
    "subscript": "def task(x: Context[Order]): return x",
    "annotated": "def task(x: Annotated[Order, Context('a')]): return x",
    "result": "def task(x) -> dict[Context, Order]: return x",
    "dataclass": """
        @dataclass
        class Box:
            item: Order | Context
        def task(x: Box): return x
        value = Box(value)
    """,
    "named tuple": """
        class Box(NamedTuple):
            item: Order | Context
        def task(x: Box): return x
        value = Box(value)
    """,
    "typed dict": """
        class Box(TypedDict):
            item: Order | Context
        def task(x: Box): return x
        value = Box(item=value)
    """,
    "decorated": """
        def inner(x: Order | Context): return x
        task = functools.wraps(inner)(lambda *args: inner(*args))
    """,
    "method": """
        class Service:
            def run(self, x: Order | Context): return x
        task = Service().run
    """,
}
EAGER = {
    "quoted": "def task(x: Optional['Order | Context'], y: Literal['a b'] = 'a b'): return x",
    "quoted inside": "def task(x: list['Order']): return x",
    "partial": """
        def inner(first, x: Order): return x
        task = functools.partial(functools.partial(inner), 1)
    """,
    "callable object": """
        class Service:
            def __call__(self, x: Order): return x
        task = Service()
    """,
    "class": """
        class task:
            def __new__(cls, x): return x
            def __init__(self, x: Order): ...
    """,
    "generic base": """
        @dataclass
        class Box(Generic[T]):
            item: T
        class OrderBox(Box[Order]): ...
        def task(x: OrderBox): return x
        value = OrderBox(value)
    """,
    "constraints": """
        Either = TypeVar("Either", Order, int)
        def task(x: Either): return x
    """,
    "generic model": """
        class Page(pydantic.BaseModel, Generic[T]):
            items: list[T]
        def task(x: Page[Order]): return x
        value = [Page(items=[value]), Page[Order](items=[value])]
    """,
    "private attribute": """
        class Cart(pydantic.BaseModel):
            _last: Order = value
        def task(x: Cart): return x
        value = Cart()
    """,
}
if sys.version_info >= (3, 12):
    EAGER["type parameter"] = "def task[Item: Order](x: Item): return x"
    EAGER["alias"] = "type Orders = list[Order | Orders]\ndef task(x: Orders): return x"
    LAZY["unusable alias"] = "type Other = Context\ndef task(x: Order | Other): return x"
if sys.version_info >= (3, 14):
    LAZY["alias with a missing name"] = "type Either = Order | Context\ndef task(x: Either): return x"

FUTURE = "from __future__ import annotations\n"
CASES = [
    pytest.param(start + PRELUDE + textwrap.dedent(source), id=name + (", as text" if start else ""))
    for name, source in (LAZY | EAGER).items()
    for start in (FUTURE, "")
    if start or name in EAGER or sys.version_info >= (3, 14)
]
if sys.version_info >= (3, 14):
    LOCAL = (
        "def make():\n @dataclass\n class Local: ...\n def task(x: Local | Context): return x\n return task, Local()"
    )
    CASES.append(pytest.param(f"{PRELUDE}{LOCAL}\ntask, value = make()", id="local class"))


@pytest.mark.parametrize("source", CASES)
def test_the_class_is_found(harness, monkeypatch, source):
    module = types.ModuleType("shop")
    monkeypatch.setitem(sys.modules, "shop", module)
    exec(source, vars(module))
    assert harness.app.profile("main", budget=1).task(module.task, name="job").call(module.value) == module.value

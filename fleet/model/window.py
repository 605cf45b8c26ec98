"""A frozen batch of one key's items, and the settings that cut it."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any, Generic, TypedDict, TypeVar
from urllib.parse import unquote

from fleet.errors import ConfigError
from fleet.util import checks
from fleet.util.checks import Duration

Item_co = TypeVar("Item_co", covariant=True)

# How lua/lib/windows.lua begins a window's payload. A call's begins with a MessagePack array.
PAYLOAD_MARK = b"window "
MAX_ITEMS = 1000


@dataclass(frozen=True)
class Window(Generic[Item_co]):
    """`items` opens with `overlap` items from the key's previous window. `ref` is the id of its job."""

    key: str
    items: list[Item_co]
    overlap: int = 0
    ref: str = ""
    hash: str = ""

    @property
    def new(self) -> list[Item_co]:
        """The items that no earlier window had."""
        return self.items[self.overlap :]


def read_window(payload: bytes, decode: Callable[[bytes], Any]) -> Window[Any]:
    head, _, body = payload.partition(b"\n")
    _, ref, key, overlap, *lengths = head.decode().split(" ")
    ends = list(accumulate(map(int, lengths)))
    items = [decode(body[start:end]) for start, end in zip([0, *ends], ends, strict=False)]
    digest = hashlib.sha256(f"{key} {overlap} ".encode() + body).hexdigest()
    return Window(unquote(key, errors="surrogatepass"), items, int(overlap), ref, digest)


class WindowOptions(TypedDict, total=False):
    max_items: int
    quiet: Duration
    max_wait: Duration
    overlap: int
    remember: Duration


@dataclass(frozen=True, slots=True)
class WindowSettings:
    max_items: int = 32
    quiet: float = 120
    max_wait: float = 600
    overlap: int = 0
    # How long an item's id, and an idle key's overlap, are kept.
    remember: float = 86400


_DEFAULT = WindowSettings()
WINDOW_CHECKS: dict[str, checks.Check] = {
    "max_items": partial(checks.count, minimum=1, maximum=MAX_ITEMS),
    "overlap": partial(checks.count, minimum=0),
    **{
        name: partial(checks.interval, default=getattr(_DEFAULT, name), minimum=0.001)
        for name in ("quiet", "max_wait", "remember")
    },
}


def window_settings(owner: str, options: dict[str, Any]) -> WindowSettings:
    settings = WindowSettings(**checks.options(owner, options, WINDOW_CHECKS))
    if settings.overlap >= settings.max_items:
        raise ConfigError(f"{owner}: overlap ({settings.overlap}) must be below max_items ({settings.max_items})")
    return settings

"""A frozen batch of one key's items, and the settings that cut it."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypedDict, TypeVar

from fleet.errors import ConfigError
from fleet.util import checks
from fleet.util.checks import Duration

Item_co = TypeVar("Item_co", covariant=True)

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

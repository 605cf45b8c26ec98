"""Checks on the names, numbers and durations that users give, with messages that name the cause."""

import difflib
import os
import re
import traceback
import warnings
from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from typing import Any, TypeVar

from fleet.errors import ConfigError, FleetWarning

Duration = float | timedelta
# Takes what to call the value in a message, and the value. Returns it in its normal form.
Check = Callable[[str, Any], Any]

Default = TypeVar("Default", bound=float | None)

MAX_COUNT = 1_000_000_000
MAX_SECONDS = 100 * 365 * 86400

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
# Names become part of keys and of lines that Lua splits at spaces, so they are kept to plain words.
_NAME = re.compile(r"\w[\w.-]{0,63}")
_LONG_NAME = re.compile(r"\w[\w.:-]{0,127}")


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message about a mistyped word: the likely fix, or else the choices."""
    choices = sorted(known)
    if close := difflib.get_close_matches(word, choices, n=1):
        return f"; did you mean {close[0]!r}?"
    return f"; choose from {', '.join(choices[:20])}" if choices else ""


def known_options(owner: str, given: Iterable[str], known: Iterable[str]) -> None:
    known = set(known)
    for option in given:
        if option not in known:
            raise ConfigError(f"{owner} has no option {option!r}{suggestion(option, known)}")


def options(owner: str, given: Mapping[str, object], known: Mapping[str, Check]) -> dict[str, Any]:
    known_options(owner, given, known)
    return {option: known[option](f"{owner}: {option}", value) for option, value in given.items()}


def optional(check: Check) -> Check:
    return lambda what, value: None if value is None else check(what, value)


def function(what: str, value: object) -> object:
    if not callable(value):
        raise ConfigError(f"{what} must be a function, not {value!r}")
    return value


def exception_classes(what: str, value: object) -> tuple[type[BaseException], ...]:
    kinds: tuple[Any, ...] = tuple(value) if isinstance(value, Iterable) else (value,)
    if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in kinds):
        raise ConfigError(f"{what} must be an exception class or a tuple of them, not {value!r}")
    return kinds


def text(what: str, value: object) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ConfigError(f"{what} must be text, not {value!r}")
    return value


def names(what: str, value: str | Iterable[str]) -> tuple[str, ...]:
    listed = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    return tuple(dict.fromkeys(name(what, each) for each in listed))


def name(what: str, value: object) -> str:
    """A name that ignores letter case, in its lower-case form."""
    if not isinstance(value, str) or not _NAME.fullmatch(value.lower()):
        raise ConfigError(f"{what} must be 1 to 64 letters, digits, '_', '-' or '.', not {value!r}")
    return value.lower()


def exact_name(what: str, value: object) -> str:
    if not isinstance(value, str) or not _LONG_NAME.fullmatch(value):
        raise ConfigError(f"{what} must be 1 to 128 letters, digits, '_', '-', '.' or ':', not {value!r}")
    return value


def count(what: str, value: object, minimum: int, maximum: int = MAX_COUNT) -> int:
    if not isinstance(value, int) or isinstance(value, bool):
        raise ConfigError(f"{what} must be a whole number, not {value!r}")
    if value < minimum:
        raise ConfigError(f"{what} must be at least {minimum}, not {value}")
    if value > maximum:
        raise ConfigError(f"{what} must be at most {maximum:,}, not {value:,}")
    return int(value)


def number(what: str, value: object, minimum: float, maximum: float) -> float:
    if not isinstance(value, int | float) or isinstance(value, bool) or not minimum <= value <= maximum:
        raise ConfigError(f"{what} must be a number from {minimum:g} to {maximum:g}, not {value!r}")
    return float(value)


def signed_seconds(what: str, value: object) -> float:
    number = value.total_seconds() if isinstance(value, timedelta) else value
    if not isinstance(number, int | float) or isinstance(number, bool) or number != number:
        raise ConfigError(f"{what} must be a number of seconds or a timedelta, not {value!r}")
    if number > MAX_SECONDS:
        raise ConfigError(f"{what} must be at most 100 years, not {value!r}")
    return float(number if number > -MAX_SECONDS else -MAX_SECONDS)


def seconds(what: str, value: object, minimum: float = 0) -> float:
    number = signed_seconds(what, value)
    if number < minimum:
        raise ConfigError(f"{what} must be at least {show_duration(minimum)}, not {show_duration(number)}")
    return number


def interval(what: str, value: object, default: Default, minimum: float) -> float | Default:
    """A duration that paces a loop. Zero or less, as from an unset variable, means the default."""
    number = signed_seconds(what, value)
    if number <= 0:
        instead = "none" if default is None else show_duration(default)
        message = f"{what} must be above zero, not {show_duration(number)}; using {instead}"
        files = [frame.filename for frame in reversed(traceback.extract_stack())]
        ours = os.path.dirname(os.path.dirname(__file__)) + os.sep
        users_frame = next((depth for depth, file in enumerate(files, 1) if not file.startswith(ours)), 1)
        warnings.warn(message, FleetWarning, stacklevel=users_frame)
        return default
    return seconds(what, number, minimum)


def parse_duration(text: str) -> float:
    """Seconds from `500ms`, `30s`, `5m`, `2h`, `14d` or a bare number."""
    match = re.fullmatch(r"(-?(?:\d+(?:\.\d*)?|\.\d+))\s*(ms|s|m|h|d)?", text.strip().lower())
    if not match:
        raise ConfigError(f"{text!r} is not a duration; write one like 500ms, 30s or 5m")
    if abs(number := float(match[1]) * _UNITS[match[2] or "s"]) > MAX_SECONDS:
        raise ConfigError(f"a duration must be at most 100 years, not {text!r}")
    return number


def show_duration(value: float) -> str:
    for unit in ("d", "h", "m"):
        if value >= _UNITS[unit] and value % _UNITS[unit] == 0:
            return f"{value / _UNITS[unit]:.0f}{unit}"
    if 0 < value < 1:
        return f"{value * 1000:.3g}ms" if value < 0.9995 else "1s"
    return f"{value:g}s" if value < 100_000 else f"{value:.0f}s"

"""What a failed job's outcome keeps of its exception, and how `result(reraise=...)` raises that again.

The stored names are only compared with those of the caller's classes. Nothing is looked up or imported by them.
"""

import base64
import contextlib
from collections.abc import Callable, Iterable

from fleet.codec import Codec
from fleet.codec.classes import full_name
from fleet.errors import ConfigError, DecodeError, TaskFailed
from fleet.executor import exception_state
from fleet.model.records import StoredException

Reraise = Iterable[type[Exception]] | type[Exception]

# For the encoded arguments and attributes together. Every dead letter has them, whether or not anybody asks.
MAX_BYTES = 4096


def store(error: BaseException, message: str, codec: Codec) -> StoredException:
    """Each value is encoded apart, so that one which the caller cannot decode does not take the others with it."""
    codec, bytes_left = codec.with_limit(MAX_BYTES), MAX_BYTES
    kinds = (kind for kind in type(error).__mro__ if kind not in (BaseException, object))
    stored: StoredException = {"classes": list(map(full_name, kinds))}
    args, attributes = exception_state.split(error)
    is_only_message = len(args) == 1 and type(args[0]) is str and args[0] == message
    if not (is_only_message or isinstance(error, BaseExceptionGroup)) and len(args) <= MAX_BYTES:
        encoded = [_encoded(arg, codec) or _encoded(arg, codec, str) for arg in args]
        if all(encoded) and (size := sum(map(len, encoded))) <= bytes_left:
            stored["args"], bytes_left = list(map(_base64, encoded)), bytes_left - size
    for name, data in sorted(((name, _encoded(value, codec)) for name, value in attributes.items()), key=_size):
        if data and (bytes_left := bytes_left - _size((name, data))) >= 0:
            stored.setdefault("attributes", {})[name] = _base64(data)
    return stored


def _size(attribute: tuple[str, bytes]) -> int:
    return len(attribute[0]) + len(attribute[1])


def _encoded(value: object, codec: Codec, convert: Callable[[object], object] = lambda value: value) -> bytes:
    """Empty if it cannot be encoded."""
    with contextlib.suppress(Exception):
        return codec.encode(convert(value), "")
    return b""


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def check_classes(reraise: Reraise) -> dict[str, type[Exception]]:
    """Gives them by their full names."""
    kinds = list(reraise) if isinstance(reraise, Iterable) and not isinstance(reraise, str) else [reraise]
    named = {}
    for kind in kinds:
        if not (isinstance(kind, type) and issubclass(kind, Exception)):
            raise ConfigError(f"reraise takes subclasses of Exception, not {kind!r}")
        if issubclass(kind, BaseExceptionGroup):
            raise ConfigError(f"reraise takes the classes of the errors in a group, not {kind.__qualname__}")
        named[full_name(kind)] = kind
    return named


def rebuild(
    failed: TaskFailed, stored: StoredException, named: dict[str, type[Exception]], codec: Codec
) -> BaseException:
    """An exception of the nearest class that the caller has named, with `failed` as its cause; or else `failed`."""
    if (kind := next((named[name] for name in stored["classes"] if name in named), None)) is None:
        return failed
    args, attributes = [failed.message], {}
    with contextlib.suppress(DecodeError):
        args = [codec.decode(base64.b64decode(text), "") for text in stored["args"]] if "args" in stored else args
    for name, text in stored.get("attributes", {}).items():
        with contextlib.suppress(DecodeError):
            attributes[name] = codec.decode(base64.b64decode(text), "")
    try:
        error = exception_state.join(kind, args, attributes)
    except Exception as trouble:
        failed.add_note(f"No {kind.__qualname__} could be made of what was stored: {type(trouble).__name__}: {trouble}")
        return failed
    # Its class may be a frozen dataclass.
    object.__setattr__(error, "__cause__", failed)
    return error

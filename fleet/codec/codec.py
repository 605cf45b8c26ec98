"""Encoding and decoding, within the limits on size and depth.

A value that MessagePack lacks is written as an array whose first item is an empty extension value.
Its code says what the other items make up.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import repeat
from typing import Any

import msgpack

from fleet.codec import arrays, instances, models, shown_arrays
from fleet.codec.classes import Classes, Converter, Parts, Unknown, lineage
from fleet.codec.refusals import refusal
from fleet.codec.standard import FORMS
from fleet.errors import DecodeError, DefinitionMismatch, EncodeError, PayloadTooLarge

MAX_DEPTH = 100

_INSTANCE = 64
# An instance whose state is never shown.
_SECRET = 65
# An instance as the user's own `encode` gave it.
_CONVERTED = 66
_JOINS = {form.code: form.join for form in FORMS.values()}
_TAGS = {code: msgpack.ExtType(code, b"") for code in (_INSTANCE, _SECRET, _CONVERTED, *_JOINS, *arrays.JOINS)}
# How MessagePack writes an empty extension value.
_TAG_START = b"\xc7\x00"


def _pack(plain: object) -> bytes:
    # File names that are not UTF-8 reach Python as lone surrogates.
    return msgpack.Packer(unicode_errors="surrogatepass", buf_size=256).pack(plain)  # type: ignore[call-arg]


class _Lowering:
    """Rewrites one payload in MessagePack's own types, and gives up as soon as it must be too large."""

    __slots__ = ("_bytes_left", "_classes", "_limit", "_seen")

    def __init__(self, classes: Classes, limit: int) -> None:
        self._classes = classes
        self._limit = self._bytes_left = limit
        self._seen: dict[tuple[int, int], tuple[object, object, int]] = {}

    def _spend(self, size: int) -> None:
        self._bytes_left -= size
        if self._bytes_left < 0:
            raise _too_large(self._limit)

    def _check_size(self, size: int) -> None:
        if size > self._bytes_left:
            raise _too_large(self._limit)

    def lower(self, value: Any, depth: int = 0) -> Any:
        kind = type(value)
        if kind is str or kind is bytes:
            self._spend(len(value))
            return value
        if (kind is int and -(2**63) <= value < 2**64) or kind is float or kind is bool or value is None:
            return value
        # A value may hold the same list many times over. Lowering it once keeps the refusal quick.
        if seen := self._seen.get((id(value), depth)):
            self._spend(seen[2])
            return seen[1]
        before = self._bytes_left
        plain = self._lower_compound(value, kind, depth)
        if before - self._bytes_left > 256:
            self._seen[id(value), depth] = (value, plain, before - self._bytes_left)
        return plain

    def _lower_compound(self, value: Any, kind: type, depth: int) -> Any:
        if kind is list:
            return self._items(value, depth)
        if kind is dict:
            pairs = zip(self._items(value.keys(), depth), self._items(value.values(), depth), strict=True)
            return {_Key(key) if type(key) is list else key: item for key, item in pairs}
        if form := FORMS.get(kind):
            try:
                parts = form.split(value)
            except ValueError as error:
                raise EncodeError(f"a {kind.__name__} cannot be serialized: {error}") from None
            if form.has_contents:
                return [_TAGS[form.code], *map(self.lower, parts, repeat(depth))]
            return [_TAGS[form.code], *self._items(parts, depth if parts is value else 0)]
        if converter := self._classes.converter_of(kind):
            return self._converted(value, converter, depth)
        if name := self._classes.name_of(kind):
            return self._instance(value, kind, name, depth)
        bases = lineage(kind)
        if ("numpy.ndarray" in bases or "numpy.generic" in bases) and (plain := self._array(value, depth)):
            return plain
        # Django gives a lazy value the methods of the type that it stands for.
        if "django.utils.functional.Promise" in bases and hasattr(kind, "casefold"):
            with _users_code(EncodeError, "a lazy string"):
                text = str(value)
            return self.lower(text, depth)
        raise refusal(kind, self._classes)

    def _items(self, items: Any, depth: int) -> list[Any]:
        if depth >= MAX_DEPTH:
            raise PayloadTooLarge(f"it is nested more than {MAX_DEPTH} deep, or contains itself")
        self._spend(len(items))
        if len(items) > 32:
            kinds = set(map(type, items))
            if kinds == {float} or (kinds == {int} and -(2**63) <= min(items) <= max(items) < 2**64):
                self._spend(8 * len(items) if kinds == {float} else 0)
                return list(items)
        return [self.lower(item, depth + 1) for item in items]

    def _array(self, value: Any, depth: int) -> list[Any] | None:
        try:
            split = arrays.split(value, self._check_size)
        except PayloadTooLarge:
            raise
        except ValueError as error:
            raise EncodeError(f"this NumPy {type(value).__name__} cannot be serialized: {error}") from None
        if split is None:
            return None
        code, parts = split
        # MessagePack reads the bytes straight from the array.
        self._spend(sum(len(part) for part in parts if type(part) is memoryview))
        return [_TAGS[code], *[part if type(part) is memoryview else self.lower(part, depth) for part in parts]]

    def _converted(self, value: Any, converter: Converter, depth: int) -> list[Any]:
        """Reads it back once, as the other side will, to see that the user's functions keep the value."""
        name = type(value).__qualname__
        with _users_code(EncodeError, f"encode= of {name}"):
            state = converter.encode(value)
        plain = [_TAGS[_CONVERTED], self._classes.name_of(converter.cls), *self._items([state], depth)]
        read_back = functools.partial(Codec(self._classes, self._limit).decode, _pack(plain), f"this {name}")
        try:
            back = read_back()
            if type(back) is not type(value):
                raise EncodeError(f"this {name} cannot be serialized, as decode= gives a {type(back).__qualname__}")
            # Where two copies differ too, == cannot tell: the class lacks it, or the value holds a NaN or an array.
            if not _are_equal(back, value) and _are_equal(back, read_back()):
                raise EncodeError(f"this {name} cannot be serialized, as decode= gives one that is not equal to it")
        except DecodeError as error:
            raise EncodeError(str(error)) from error.__cause__
        return plain

    def _instance(self, value: Any, kind: type, name: str, depth: int) -> list[Any]:
        if models.is_secret(kind):
            return [_TAGS[_SECRET], name, *self._items([value.get_secret_value()], depth)]
        if not models.is_model(kind):
            return [_TAGS[_INSTANCE], name, self.lower(instances.split(value), depth)]
        bytes_left = self._bytes_left
        try:
            state = self._model(value, depth)
        except EncodeError as error:
            state = self._instead(error, models.as_json, bytes_left, value)
        return [_TAGS[_INSTANCE], name, state]

    def _model(self, value: Any, depth: int) -> list[Any]:
        """The arguments of `models.join`."""
        fields, in_json = {}, []
        for name, content in zip(self._items(vars(value).keys(), depth), vars(value).values(), strict=True):
            bytes_left = self._bytes_left
            try:
                fields[name] = self.lower(content, depth + 1)
            except EncodeError as error:
                fields[name] = self._instead(error, models.field_as_json, bytes_left, value, name)
                in_json.append(name)
        rest = (value.model_extra, value.model_fields_set, value.__pydantic_private__)
        unset = models.unset_private(value)
        return [fields, *(self.lower(part, depth) for part in rest), *([in_json, unset] if in_json or unset else ())]

    def _instead(self, error: EncodeError, as_json: Callable[..., str | None], bytes_left: int, *args: object) -> Any:
        """What Pydantic writes for a value that was refused. `bytes_left` is what was left before that was tried."""
        if isinstance(error, PayloadTooLarge) or (text := as_json(*args)) is None:
            raise error
        self._bytes_left = bytes_left
        return self.lower(text)


class _Key(list[Any]):
    """A lowered key, which is an array and yet must go into a dict."""

    __hash__ = object.__hash__  # type: ignore[assignment]
    __eq__ = object.__eq__


@contextlib.contextmanager
def _users_code(kind: type[EncodeError | DecodeError], what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, kind):
            raise
        raise kind(f"{what} raised {type(error).__name__}: {error}") from error


def _are_equal(one: object, other: object) -> bool:
    with contextlib.suppress(Exception):
        return bool(one == other)
    return False


def _too_large(limit: int) -> PayloadTooLarge:
    return PayloadTooLarge(f"it is over the limit of {limit:,} bytes, which Fleet(max_payload=...) sets")


class Codec:
    def __init__(self, classes: Classes, max_bytes: int) -> None:
        self._classes = classes
        self._max_bytes = max_bytes

    def with_limit(self, max_bytes: int) -> "Codec":
        return Codec(self._classes, max_bytes)

    def encode(self, value: object, what: str) -> bytes:
        kind = type(value)
        if kind is float or kind is bool or (kind is int and -(2**63) <= value < 2**64):  # type: ignore[operator]
            return _pack(value)
        try:
            return self._checked(_pack(_Lowering(self._classes, self._max_bytes).lower(value)))
        except EncodeError as error:
            raise type(error)(f"{what}: {error}") from error.__cause__

    def encode_call(
        self,
        args: Sequence[object],
        kwargs: Mapping[str, object],
        describe: Callable[[int | str | None], str],
    ) -> bytes:
        """`describe` names an argument by position or keyword, or all of them, for an error."""
        lower = _Lowering(self._classes, self._max_bytes).lower
        positional: list[object] = []
        named: dict[str, object] = {}
        at: int | str | None = None
        try:
            for at, value in enumerate(args):  # noqa: B007 - the handler reads `at`
                positional.append(lower(value))
            for at, value in kwargs.items():
                named[at] = lower(value)
            at = None if len(args) + len(kwargs) > 1 else at
            return self._checked(_pack((positional, named)))
        except EncodeError as error:
            raise type(error)(f"{describe(at)}: {error}") from error.__cause__

    def _checked(self, data: bytes) -> bytes:
        if len(data) > self._max_bytes:
            raise _too_large(self._max_bytes)
        return data

    def decode(self, data: bytes, what: str) -> Any:
        try:
            rebuild = self._rebuild if data.find(_TAG_START) >= 0 else None
            return msgpack.unpackb(data, list_hook=rebuild, strict_map_key=False, unicode_errors="surrogatepass")
        except DefinitionMismatch as error:
            if not isinstance(self._classes, Unknown):
                # Other code could decode the data only if the rest of it is sound.
                Codec(Unknown(), self._max_bytes).decode(data, what)
            raise DefinitionMismatch(f"{what} cannot be decoded: {error}") from error.__cause__
        except Exception as error:
            cause = error.__cause__ if isinstance(error, DecodeError) else error
            raise DecodeError(f"{what} cannot be decoded: {str(error) or type(error).__name__}") from cause

    def decode_call(self, data: bytes) -> tuple[list[Any], dict[str, Any]]:
        call = self.decode(data, "the job's arguments")
        if type(call) is not list or len(call) != 2 or type(call[0]) is not list or type(call[1]) is not dict:
            raise DecodeError("the job's arguments cannot be decoded: they are not a call")
        return call[0], call[1]

    def _rebuild(self, items: list[Any]) -> Any:
        if not items or type(items[0]) is not msgpack.ExtType:
            return items
        code = items[0].code
        if join := _JOINS.get(code):
            return join(items[1:])
        if code in arrays.JOINS:
            return (shown_arrays if isinstance(self._classes, Unknown) else arrays).JOINS[code](*items[1:])
        if code not in _TAGS:
            raise DefinitionMismatch(f"type code {code} is unknown to this release of Fleet")
        _, name, state = items
        if type(name) is not str:
            raise ValueError("the name of a class is damaged")
        if (cls := self._classes.named(name)) is None:
            raise DefinitionMismatch(
                f"the class {name!r} is not in the task's annotations or registered with the app, or is not imported"
            )
        if cls is Parts:
            shown = "**********" if code == _SECRET else instances.fields_of(state) if code == _INSTANCE else state
            return Parts(name, shown)
        if code == _INSTANCE:
            return instances.join(cls, state)
        if code == _SECRET and models.is_secret(cls):
            return cls(state)
        if code == _CONVERTED and (converter := self._classes.converter_of(cls)):
            with _users_code(DecodeError, f"decode= of {cls.__qualname__}"):
                if not isinstance(value := converter.decode(state), cls):
                    raise DecodeError(f"decode= of {cls.__qualname__} gives a {type(value).__qualname__}")
            return value
        raise instances.changed_kind(cls)

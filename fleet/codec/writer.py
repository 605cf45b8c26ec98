"""Encodes one payload: checks it against the limits, and lowers it, which is to rewrite it in MessagePack's own types.

Only `Writer` refuses a value. It asks survey.py whether a container needs any work, and takes it item by item if not
told that it is sound. msgspec writes a plain payload, as it is faster. msgpack writes any other, as it checks types.
"""

import contextlib
import functools
from collections.abc import Callable, Collection, Iterable
from typing import Any

import msgpack
import msgspec

from fleet.codec import arrays, instances, models, reader, survey, tables
from fleet.codec.classes import Classes, Converter, lineage
from fleet.codec.refusals import refusal, users_code
from fleet.codec.standard import FORMS
from fleet.codec.survey import MAX_INT, MIN_INT
from fleet.codec.tags import CONVERTED, INSTANCE, SECRET, TABLE, TAGS, Key
from fleet.errors import DecodeError, EncodeError, PayloadTooLarge

MAX_DEPTH = 100

# A tuple or a set with fewer items than this is quicker to take item by item than to survey.
_MANY = 16
# After this many surveys have come to nothing, the rest of the payload is taken item by item.
_SURVEY_FAILURES = 4

_write_plain = msgspec.msgpack.Encoder().encode


def write_small(payload: object, values: list[Any], limit: int) -> bytes | None:
    """The short way for a payload of a few plain `values`. None leaves it to a Writer, which says what is wrong."""
    if not 0 <= survey.glance(values, MAX_DEPTH) <= limit:
        return None
    try:
        data = _write_plain(payload)
    except UnicodeEncodeError:
        return None
    return data if len(data) <= limit else None


class Writer:
    """`lower` gives up as soon as the payload must be too large. `write` takes what that has returned."""

    __slots__ = ("_bytes_left", "_classes", "_failures", "_forms", "_in_tables", "_is_plain", "_limit", "_seen")

    def __init__(self, classes: Classes, limit: int) -> None:
        self._classes = classes
        self._limit = self._bytes_left = limit
        # These are by id, and hold the value so that its id is not used again. `_seen` has what has been lowered, with
        # its size. `_forms` has what to write in place of the objects that are still in the lowered payload.
        self._seen: dict[tuple[int, int], tuple[object, object, int]] = {}
        self._forms: dict[int, tuple[object, object]] = {}
        self._in_tables: dict[int, object] = {}
        self._failures = 0
        self._is_plain = True

    def lower(self, value: object, depth: int = 0) -> Any:
        return self.lower_each((value,), depth)[0]

    def lower_each(self, values: Iterable[Any], depth: int) -> list[Any]:
        lowered, size = [], 0
        for value in values:
            kind = type(value)
            if kind is str or kind is bytes:
                size += len(value)
            elif kind is float:
                size += 8
            elif not ((kind is int and MIN_INT <= value <= MAX_INT) or value is None or kind is bool):
                value = self._lower_once(value, kind, depth)
            lowered.append(value)
        self._spend(size)
        return lowered

    def write(self, lowered: object) -> bytes:
        if len(data := self._pack(lowered)) > self._limit:
            raise self._too_large()
        return data

    def _pack(self, lowered: object) -> bytes:
        packer: Any = msgpack.Packer
        try:
            if self._is_plain:
                return _write_plain(lowered)
            data: bytes = packer(default=self._form_of, strict_types=True, buf_size=1024).pack(lowered)
        except UnicodeEncodeError:
            # File names that are not UTF-8 reach Python as lone surrogates. To allow for them makes all text slower.
            data = packer(default=self._form_of, strict_types=True, unicode_errors="surrogatepass").pack(lowered)
        return data

    def _form_of(self, value: Any) -> object:
        if known := self._forms.get(id(value)):
            return known[1]
        if type(value) in survey.COLLECTIONS:
            return [TAGS[FORMS[type(value)].code], *value]
        # The name of a class, or of one of its attributes, may be of a subclass of str.
        return list(value) if type(value) is Key else str.__str__(value)

    def _spend(self, size: int) -> None:
        self._bytes_left -= size
        if self._bytes_left < 0:
            raise self._too_large()

    def _check_size(self, size: int) -> None:
        if size > self._bytes_left:
            raise self._too_large()

    def _too_large(self) -> PayloadTooLarge:
        return PayloadTooLarge(f"it is over the limit of {self._limit:,} bytes, which Fleet(max_payload=...) sets")

    def _lower_once(self, value: Any, kind: type, depth: int) -> Any:
        """A value may hold the same list many times over. Lowering it once keeps the refusal quick."""
        if seen := self._seen.get(place := (id(value), depth)):
            self._spend(seen[2])
            return seen[1]
        before = self._bytes_left
        if kind is list or kind is dict or kind in survey.COLLECTIONS:
            lowered = self._container(value, depth)
        else:
            self._is_plain = False
            lowered = self._other(value, kind, depth)
        if before - self._bytes_left > 256 or not (kind is list or kind is dict):
            self._seen[place] = (value, lowered, before - self._bytes_left)
        return lowered

    def _container(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind is not list and kind is not dict:
            self._is_plain = False
            if len(value) >= _MANY and self._survey(value, depth):
                return value
            return [TAGS[FORMS[kind].code], *self._items(value, depth)]
        if kind is list and survey.may_be_table(value) and len(set(map(type, value))) == 1:
            return self._table(value, depth) or self._items(value, depth)
        others: list[Any] = []
        if (size := survey.glance([value], MAX_DEPTH - depth, others)) >= 0:
            self._spend(size)
            if others:
                self._add_forms(others, depth)
            return value
        if size == survey.TOO_MANY and (found := self._survey(value, depth)):
            if not (self._is_plain and found.data):
                return value
            raw = msgspec.Raw(found.data)
            self._forms[id(raw)] = (raw, value)
            return raw
        if kind is list:
            return self._items(value, depth)
        pairs = zip(self._items(value.keys(), depth), self._items(value.values(), depth), strict=True)
        return {Key(key) if type(key) is list else key: item for key, item in pairs}

    def _survey(self, value: Any, depth: int) -> survey.Survey | None:
        """After one that succeeds, the value can be written as it is."""
        if self._failures >= _SURVEY_FAILURES:
            return None
        try:
            found = survey.survey(value, MAX_DEPTH - depth, self._bytes_left)
        except survey.Overflow:
            self._failures = _SURVEY_FAILURES
            return None
        if found is None:
            self._failures += 1
            return None
        self._spend(found.size)
        if found.data is None:
            self._is_plain = False
        for below, others in found.others:
            self._add_forms(others, depth + below)
        return found

    def _add_forms(self, values: list[Any], depth: int) -> None:
        for value, form in zip(values, self.lower_each(values, depth), strict=True):
            self._forms[id(value)] = (value, form)

    def _enter(self, items: Collection[object], depth: int) -> None:
        if depth >= MAX_DEPTH:
            raise PayloadTooLarge(f"it is nested more than {MAX_DEPTH} deep, or contains itself")
        self._spend(len(items))

    def _items(self, items: Collection[object], depth: int) -> list[Any]:
        self._enter(items, depth)
        return self.lower_each(items, depth + 1)

    def _table(self, values: list[Any], depth: int) -> list[Any] | None:
        """None if the values, which are of one class, have to be taken one by one."""
        kind = type(values[0])
        if models.is_secret(kind) or self._classes.converter_of(kind) or not (name := self._classes.name_of(kind)):
            return None
        self._check_size(len(values))
        if instances.has_fields(kind):
            # Only `_lower_once` is quick about a value that holds the same instances many times over.
            before = len(self._in_tables)
            self._in_tables.update(zip(map(id, values), values, strict=True))
            if len(self._in_tables) - before < len(values):
                return None
        bytes_left = self._bytes_left
        try:
            if (table := tables.split(values)) is None:
                return None
            names, fields, others = table
            self._is_plain, lowered = False, [TAGS[TABLE], name, self.lower(names, depth + 1)]
            for at, column in enumerate([*fields, *others]):
                lowered.append(self._container(column, depth + 1 if at < len(fields) else depth))
        except PayloadTooLarge:
            raise
        except EncodeError:
            # Pydantic may have its own way to write a field, which is tried for one model at a time.
            self._bytes_left = bytes_left
            return None
        return lowered

    def _other(self, value: Any, kind: type, depth: int) -> Any:
        if form := FORMS.get(kind):
            try:
                parts = form.split(value)
            except ValueError as error:
                raise EncodeError(f"a {kind.__name__} cannot be serialized: {error}") from None
            if form.has_contents:
                contents, *rest = parts
                return [TAGS[form.code], self._container(contents, depth), *self.lower_each(rest, depth)]
            return [TAGS[form.code], *self.lower_each(parts, 0)]
        if converter := self._classes.converter_of(kind):
            return self._converted(value, converter, depth)
        if name := self._classes.name_of(kind):
            return self._instance(value, kind, name, depth)
        bases = lineage(kind)
        if ("numpy.ndarray" in bases or "numpy.generic" in bases) and (plain := self._array(value, depth)):
            return plain
        # Django gives a lazy value the methods of the type that it stands for.
        if "django.utils.functional.Promise" in bases and hasattr(kind, "casefold"):
            with users_code(EncodeError, "a lazy string"):
                text = str(value)
            return self.lower(text, depth)
        raise refusal(kind, self._classes)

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
        return [TAGS[code], *[part if type(part) is memoryview else self.lower(part, depth) for part in parts]]

    def _converted(self, value: Any, converter: Converter, depth: int) -> list[Any]:
        """Reads it back once, as the other side will, to see that the user's functions keep the value."""
        name = type(value).__qualname__
        with users_code(EncodeError, f"encode= of {name}"):
            state = converter.encode(value)
        plain = [TAGS[CONVERTED], self._classes.name_of(converter.cls), *self._items([state], depth)]
        read_back = functools.partial(reader.read, self._pack(plain), self._classes, f"this {name}")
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
            return [TAGS[SECRET], name, *self._items([value.get_secret_value()], depth)]
        if not models.is_model(kind):
            state = instances.split(value)
            return [TAGS[INSTANCE], name, self._container(state, depth) if type(state) is dict else self.lower(state)]
        bytes_left = self._bytes_left
        try:
            state = self._model(value, depth)
        except EncodeError as error:
            state = self._instead(error, models.as_json, bytes_left, value)
        return [TAGS[INSTANCE], name, state]

    def _model(self, value: Any, depth: int) -> list[Any]:
        """The arguments of `models.join`."""
        contents, *rest = models.split(value)
        fields, in_json = {}, []
        for name, content in zip(self._items(contents.keys(), depth), contents.values(), strict=True):
            bytes_left = self._bytes_left
            try:
                [fields[name]] = self.lower_each((content,), depth + 1)
            except EncodeError as error:
                fields[name] = self._instead(error, models.field_as_json, bytes_left, value, name)
                in_json.append(name)
        unset = models.unset_private(value)
        return [fields, *self.lower_each(rest, depth), *([in_json, unset] if in_json or unset else ())]

    def _instead(self, error: EncodeError, as_json: Callable[..., str | None], bytes_left: int, *args: object) -> Any:
        """What Pydantic writes for a value that was refused. `bytes_left` is what was left before that was tried."""
        if isinstance(error, PayloadTooLarge) or (text := as_json(*args)) is None:
            raise error
        self._bytes_left = bytes_left
        return self.lower(text)


def _are_equal(one: object, other: object) -> bool:
    with contextlib.suppress(Exception):
        return bool(one == other)
    return False

"""Decodes one payload."""

import sys
from collections.abc import Callable
from typing import Any, NoReturn

import msgpack
import msgspec

from fleet.codec import arrays, instances, models, shown_arrays, tables
from fleet.codec.classes import Classes, Parts, Unknown
from fleet.codec.refusals import users_code
from fleet.codec.standard import FORMS
from fleet.codec.survey import SAFE_RECURSION
from fleet.codec.tags import CONVERTED, INSTANCE, SECRET, TABLE, TAGS, read_tag
from fleet.errors import DecodeError, DefinitionMismatch

_JOINS = {form.code: form.join for form in FORMS.values()}


def _stop_at_tag(code: int, data: object) -> NoReturn:
    raise NotImplementedError


_read_plain = msgspec.msgpack.Decoder(ext_hook=_stop_at_tag).decode


def read(data: bytes | memoryview, classes: Classes, what: str) -> Any:
    try:
        if len(data) <= SAFE_RECURSION or sys.getrecursionlimit() <= SAFE_RECURSION:
            return _read_plain(data)
    except Exception:
        # It has a tag or a lone surrogate, or is damaged. The slower msgpack deals with all three.
        pass
    try:
        rebuild = _Reader(classes).rebuild
        return msgpack.unpackb(
            data, ext_hook=read_tag, list_hook=rebuild, strict_map_key=False, unicode_errors="surrogatepass"
        )
    except DefinitionMismatch as error:
        if not isinstance(classes, Unknown):
            # Other code could decode the data only if the rest of it is sound.
            read(data, Unknown(), what)
        raise DefinitionMismatch(f"{what} cannot be decoded: {error}") from error.__cause__
    except Exception as error:
        cause = error.__cause__ if isinstance(error, DecodeError) else error
        raise DecodeError(f"{what} cannot be decoded: {str(error) or type(error).__name__}") from cause


class _Reader:
    __slots__ = ("_classes", "_joins")

    def __init__(self, classes: Classes) -> None:
        self._classes = classes
        # By the name of the class, for the instances that have been met so far.
        self._joins: dict[str, Callable[[Any], Any]] = {}

    def rebuild(self, items: list[Any]) -> Any:
        if not items or type(items[0]) is not msgpack.ExtType:
            return items
        code = items[0].code
        if code == INSTANCE and (join := self._joins.get(items[1])):
            _, _, state = items
            return join(state)
        if join := _JOINS.get(code):
            return join(items[1:])
        if code in arrays.JOINS:
            return (shown_arrays if isinstance(self._classes, Unknown) else arrays).JOINS[code](*items[1:])
        if code not in TAGS:
            raise DefinitionMismatch(f"type code {code} is unknown to this release of Fleet")
        if code == TABLE:
            _, name, names, *columns = items
            if (cls := self._named(name)) is Parts:
                return [Parts(name, instances.fields_of(state)) for state in tables.states_of(names, columns)]
            return tables.join(cls, names, columns)
        _, name, state = items
        cls = self._named(name)
        if cls is Parts:
            shown = "**********" if code == SECRET else instances.fields_of(state) if code == INSTANCE else state
            return Parts(name, shown)
        if code == INSTANCE:
            self._joins[name] = join = instances.joiner(cls)
            return join(state)
        if code == SECRET and models.is_secret(cls):
            return cls(state)
        if code == CONVERTED and (converter := self._classes.converter_of(cls)):
            with users_code(DecodeError, f"decode= of {cls.__qualname__}"):
                if not isinstance(value := converter.decode(state), cls):
                    raise DecodeError(f"decode= of {cls.__qualname__} gives a {type(value).__qualname__}")
            return value
        raise instances.changed_kind(cls)

    def _named(self, name: object) -> type:
        if type(name) is not str:
            raise ValueError("the name of a class is damaged")
        if (cls := self._classes.named(name)) is None:
            raise DefinitionMismatch(
                f"the class {name!r} is not in the task's annotations or registered with the app, or is not imported"
            )
        return cls

"""Encoding and decoding, with errors that say which value was at fault."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fleet.codec.classes import Classes
from fleet.codec.reader import read
from fleet.codec.writer import Writer, write_small
from fleet.errors import DecodeError, EncodeError


def join_list(count: int, items: bytes | bytearray) -> bytes:
    """Makes one encoded list of so many values, which were encoded one after another."""
    return b"\xdd" + count.to_bytes(4) + items


class Codec:
    def __init__(self, classes: Classes, max_bytes: int, of_task: "Callable[[str, str], Codec] | None" = None) -> None:
        # Gives the codec of another task of the app, by profile and name, for the values that it has returned.
        self.of_task = of_task
        self._classes = classes
        self._max_bytes = max_bytes

    def with_limit(self, max_bytes: int) -> "Codec":
        return Codec(self._classes, max_bytes)

    def encode(self, value: object, what: str) -> bytes:
        if data := write_small(value, [value], self._max_bytes):
            return data
        writer = Writer(self._classes, self._max_bytes)
        try:
            return writer.write(writer.lower(value))
        except EncodeError as error:
            raise type(error)(f"{what}: {error}") from error.__cause__

    def encode_call(
        self,
        args: Sequence[object],
        kwargs: Mapping[str, object],
        describe: Callable[[int | str | None], str],
    ) -> bytes:
        """`describe` names an argument by position or keyword, or all of them, for an error."""
        if data := write_small((tuple(args), kwargs or {}), [*args, kwargs] if kwargs else [*args], self._max_bytes):
            return data
        writer = Writer(self._classes, self._max_bytes)
        positional: list[object] = []
        named: dict[str, object] = {}
        at: int | str | None = None
        try:
            for at, value in enumerate(args):  # noqa: B007 - the handler reads `at`
                positional.append(writer.lower(value))
            for at, value in kwargs.items():
                # A keyword may be of a subclass of str.
                named[str.__str__(at)] = writer.lower(value)
            at = None if len(args) + len(kwargs) > 1 else at
            return writer.write([positional, named])
        except EncodeError as error:
            raise type(error)(f"{describe(at)}: {error}") from error.__cause__

    def decode(self, data: bytes | memoryview, what: str) -> Any:
        return read(data, self._classes, what)

    def decode_call(self, data: bytes | memoryview) -> tuple[list[Any], dict[str, Any]]:
        call = read(data, self._classes, "the job's arguments")
        if type(call) is not list or len(call) != 2 or type(call[0]) is not list or type(call[1]) is not dict:
            raise DecodeError("the job's arguments cannot be decoded: they are not a call")
        return call[0], call[1]

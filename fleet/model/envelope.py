"""The one form in which a job goes from its producer, through Redis, to the child that runs it.

An envelope is a line of JSON, which most jobs leave empty, and then the encoded arguments. The JSON object may have:

    headers   names and text, which stay with the job through retries and dead letters
    window    the ref, key, overlap and item lengths of a window, whose items are then the arguments. If any item
              has headers, it also has those of each, and the headers of the job are those of the last.
    batch     on the way to a child only: the id, token and resources of each job of a batch. Their envelopes are then
              the arguments, and `lengths` has the length of each.
    input_at  for a step that takes the value before it: where its arguments end, and that value begins
    depth     for a step of a flow that another step has returned: how many flows it is within
    run       for the task of an on_failure: which failure this is, counted from 1

While the arguments are stored apart from the job, the store adds where they are.
"""

import contextlib
import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any
from urllib.parse import unquote

from fleet.codec import Codec, tables
from fleet.errors import DecodeError, DefinitionMismatch, EncodeError, PayloadTooLarge
from fleet.model import step_values
from fleet.model.damage import decoding
from fleet.model.window import Window

MAX_HEADER_BYTES = 8 * 1024
# To copy fewer bytes than this is quicker than to make a view of them.
_WORTH_A_VIEW = 4096
_DAMAGED = "the job's arguments cannot be decoded: its envelope is damaged"


def join(fields: Mapping[str, object], arguments: bytes) -> bytes:
    return json.dumps(fields, separators=(",", ":")).encode() + b"\n" + arguments if fields else b"\n" + arguments


def split(envelope: bytes) -> tuple[dict[str, Any], bytes]:
    fields, arguments = _view(envelope)
    return fields, bytes(arguments)


def _view(envelope: bytes) -> tuple[dict[str, Any], memoryview]:
    """Does not copy the arguments."""
    end = len(envelope) if (found := envelope.find(b"\n")) < 0 else found
    line, arguments = envelope[:end], memoryview(envelope)[end + 1 :]
    if not line:
        return {}, arguments
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(fields := json.loads(line), dict):
            return fields, arguments
    raise DecodeError(_DAMAGED)


def _number(value: object) -> int:
    if type(value) is not int:
        raise DecodeError(_DAMAGED)
    return value


def _headers(value: object) -> dict[str, str]:
    if type(value) is not dict or not {str}.issuperset(map(type, value.values())):
        raise DecodeError(_DAMAGED)
    return value


def check_headers(what: str, headers: object) -> dict[str, str]:
    """Leaves out those whose value is None."""
    if not isinstance(headers, Mapping):
        raise EncodeError(f"{what} must be a dict from names to text, not {type(headers).__name__}")
    for name, value in headers.items():
        if not isinstance(name, str) or not (value is None or isinstance(value, str)):
            raise EncodeError(f"{what} must be text, and {repr(name)[:60]} is a {type(value).__name__}; use str()")
    return {name: value for name, value in headers.items() if value is not None}


def pack(arguments: bytes, headers: Mapping[str, str] | None = None) -> bytes:
    if not headers:
        return b"\n" + arguments
    if len(line := join({"headers": headers}, b"")) > MAX_HEADER_BYTES:
        raise PayloadTooLarge(f"the job's headers take {len(line):,} bytes, and may take {MAX_HEADER_BYTES:,}")
    return line + arguments


def for_step(line: bytes, depth: int, input_at: int | None) -> bytes:
    """Adds a step's fields to an envelope that has no arguments."""
    fields = [b'"depth":%d' % depth] * (depth > 1) + ([] if input_at is None else [b'"input_at":%d' % input_at])
    return b"{%b}\n" % b",".join(fields + [line[1:-2]] * (len(line) > 1))


def for_batch(jobs: Sequence[tuple[bytes, bytes, bytes, bytes]]) -> bytes:
    """Takes the id, the token, the resources and the envelope of each job."""
    names = b" ".join([name for job in jobs for name in job[:3]]).decode()
    envelopes = [job[3] for job in jobs]
    return b"".join([join({"batch": names, "lengths": list(map(len, envelopes))}, b""), *envelopes])


def is_batch(envelope: bytes) -> bool:
    return envelope.startswith(b'{"batch":')


def read_batch(envelope: bytes) -> list[tuple[bytes, bytes, bytes, bytes]]:
    """The reverse of `for_batch`."""
    fields, arguments = _view(envelope)
    names = fields["batch"].encode().split(b" ")
    return list(zip(names[::3], names[1::3], names[2::3], _cut(arguments, fields["lengths"]), strict=True))


def read_run(envelope: bytes) -> int:
    return _number(_view(envelope)[0].get("run", 1))


def read_depth(envelope: bytes) -> int:
    """Takes a step's."""
    return _number(_view(envelope)[0].get("depth", 1))


def read_headers(envelope: bytes) -> dict[str, str]:
    return _headers(_view(envelope)[0].get("headers", {}))


def read_item_headers(envelope: bytes) -> list[dict[str, str]]:
    """Those of each item of a window, in order."""
    window = _view(envelope)[0].get("window", {})
    with decoding(_DAMAGED):
        return list(map(_headers, window.get("headers", ()))) or [{} for _ in window.get("lengths", ())]


def read_call(envelope: bytes, codec: Codec) -> tuple[list[Any], dict[str, Any]]:
    """The args and kwargs to call the task with."""
    if envelope[:1] == b"\n":
        return codec.decode_call(envelope[1:] if len(envelope) < _WORTH_A_VIEW else memoryview(envelope)[1:])
    fields, arguments = _view(envelope)
    if at := fields.get("input_at"):
        args, kwargs = codec.decode_call(arguments[: _number(at)])
        return [step_values.read(arguments[at:], codec, "the value before this step"), *args], kwargs
    if "batch" in fields:
        raise DefinitionMismatch("the task no longer takes batches")
    if "window" not in fields:
        return codec.decode_call(arguments)
    with decoding(_DAMAGED):
        return [_read_window(fields["window"], arguments, codec)], {}


def _read_window(window: dict[str, Any], arguments: memoryview, codec: Codec) -> Window[Any]:
    encoded = _cut(arguments, window["lengths"])
    items = [codec.decode(item, "an item of the window") for item in encoded]
    digest = _hash(f"{window['key']} {window['overlap']} ", map(tables.expand, encoded))
    key = unquote(window["key"], errors="surrogatepass")
    return Window(key, items, _number(window["overlap"]), window["ref"], digest)


def digest(envelope: bytes) -> str:
    """Of the arguments alone. Users' receipts hold these digests, so how they are made can never change.

    That is why tables are expanded: the digest is of the form that has each instance by itself.
    """
    fields, arguments = _view(envelope)
    if not (window := fields.get("window")):
        at = _number(fields.get("input_at", len(arguments)))
        return _hash("", [tables.expand(bytes(arguments[:at])), bytes(arguments[at:])])
    with decoding(_DAMAGED):
        items = list(map(tables.expand, _cut(arguments, window["lengths"])))
        lengths = " ".join(str(len(item)) for item in items)
        return _hash(f"window {window['ref']} {window['key']} {window['overlap']} {lengths}\n", items)


def _cut(arguments: memoryview, lengths: Iterable[int]) -> list[bytes]:
    return [bytes(arguments[start:end]) for start, end in pairwise([0, *accumulate(lengths)])]


def _hash(start: str, parts: Iterable[bytes]) -> str:
    hashed = hashlib.sha256(start.encode())
    for part in parts:
        hashed.update(part)
    return hashed.hexdigest()

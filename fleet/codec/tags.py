"""A value that MessagePack lacks is written as an array whose first item is a tag: an empty extension value.

Its code says what the other items make up. The codes are stored in Redis: never change or reuse one.
"""

from typing import Any

import msgpack

from fleet.codec import arrays
from fleet.codec.standard import FORMS

INSTANCE = 64
# An instance whose state is never shown.
SECRET = 65
# An instance as the user's own `encode` gave it.
CONVERTED = 66
# A list of instances of one class, as in tables.py.
TABLE = 67

TAGS = {
    code: msgpack.ExtType(code, b"")
    for code in (INSTANCE, SECRET, CONVERTED, TABLE, *(form.code for form in FORMS.values()), *arrays.JOINS)
}


def read_tag(code: int, data: bytes) -> msgpack.ExtType:
    return TAGS.get(code) or msgpack.ExtType(code, data)


class Key(list[Any]):
    """A key that is written as an array, and yet must go into a dict."""

    __hash__ = object.__hash__  # type: ignore[assignment]
    __eq__ = object.__eq__

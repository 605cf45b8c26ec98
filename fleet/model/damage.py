"""Stored data is parsed as if it were sound. What that raises when it is not becomes one clear error."""

import contextlib
from collections.abc import Iterator

from fleet.errors import DecodeError

# What splitting, converting and indexing raise for text, JSON and MessagePack of the wrong shape. A time that is
# far out of range gives an OSError.
DAMAGE = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError, OSError)


@contextlib.contextmanager
def decoding(message: str) -> Iterator[None]:
    try:
        yield
    except DecodeError:
        raise
    except DAMAGE as error:
        raise DecodeError(message) from error

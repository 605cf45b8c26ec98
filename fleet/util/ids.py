"""Random ids for jobs, senders and processes."""

import os
import re
import socket

# Ids are random, so that knowing one job's id reveals no other. Fourteen characters carry 83 bits and
# fit Redis's 16-byte allocation.
_ID_LENGTH = 14
_ID_ALPHABET = (b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ" * 5)[:256]


def new_ids(count: int) -> list[str]:
    text = os.urandom(_ID_LENGTH * count).translate(_ID_ALPHABET).decode()
    return [text] if count == 1 else [text[start : start + _ID_LENGTH] for start in range(0, len(text), _ID_LENGTH)]


def process_name() -> str:
    """The name under which this process holds leases. It ends in random letters, as containers may share the rest."""
    host = re.sub(r"[^\w.-]", "_", socket.gethostname(), flags=re.ASCII)
    return f"{host}:{os.getpid()}:{new_ids(1)[0][:4]}"

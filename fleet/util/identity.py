"""The name under which a process holds leases."""

import os
import re
import socket

from fleet.util.ids import new_ids


def process_name() -> str:
    """Containers may share a host name and a process id, so it ends in a few random letters."""
    host = re.sub(r"[^\w.-]", "_", socket.gethostname(), flags=re.ASCII)
    return f"{host}:{os.getpid()}:{new_ids(1)[0][:4]}"

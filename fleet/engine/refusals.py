"""Ends a long-running process that Redis keeps refusing. A restart may bring new credentials, and waiting cannot."""

import time

from fleet.errors import AccessDenied, FleetError, UnsafeServer

LIMIT_SECONDS = 60


class Refusals:
    def __init__(self) -> None:
        self._since: float | None = None

    def note(self, error: FleetError | None) -> None:
        """Takes the end of each request. Raises the error once there has been nothing but refusals for a minute."""
        if not isinstance(error, AccessDenied | UnsafeServer):
            self._since = None
        elif self._since is None:
            self._since = time.monotonic()
        elif time.monotonic() > self._since + LIMIT_SECONDS:
            raise error

"""Gets a user name and a password from the app's credential provider, for each new connection."""

import asyncio
import threading
import time
from typing import Any

from redis.credentials import CredentialProvider
from redis.exceptions import AuthenticationError

from fleet.transport.address import Provider

_REUSE_SECONDS = 10


class Credentials(CredentialProvider):
    """A provider may ask a service, so connections that open together share one answer."""

    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self._lock = threading.Lock()
        self._last: Any = None
        self._reuse_until = 0.0

    def forget(self) -> None:
        self._reuse_until = 0

    def get_credentials(self) -> Any:
        with self._lock:
            if time.monotonic() > self._reuse_until:
                self._last = self._ask()
                self._reuse_until = time.monotonic() + _REUSE_SECONDS
            return self._last

    async def get_credentials_async(self) -> Any:
        """Most providers only block, and the loop has leases to renew."""
        return await asyncio.to_thread(self.get_credentials)

    def _ask(self) -> Any:
        try:
            given = self._provider.get_credentials()
        except Exception as error:
            # Its message may hold a secret.
            raise AuthenticationError(f"the credential provider raised {type(error).__name__}") from None
        match given:
            case [str() | bytes()] | [str() | bytes(), str() | bytes()]:
                return given
        raise AuthenticationError("the credential provider must return (user, password) or (password,)")

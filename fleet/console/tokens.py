"""The coordinator's two tokens: where they come from, and what a request's token allows."""

import enum
import hmac
import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from fleet.errors import ConfigError

CONSOLE_VARIABLE = "FLEET_CONSOLE_TOKEN"
METRICS_VARIABLE = "FLEET_METRICS_TOKEN"
_MAX_LENGTH = 1024


class Access(enum.Enum):
    NONE = enum.auto()
    METRICS = enum.auto()
    ALL = enum.auto()


@dataclass(frozen=True)
class Tokens:
    console: str = field(repr=False)
    metrics: str | None = field(repr=False)
    # Only a token that the coordinator made may be shown.
    console_was_made: bool

    @property
    def any_was_set(self) -> bool:
        return not self.console_was_made or self.metrics is not None

    def access_for(self, authorization: str) -> Access:
        """Takes the value of an Authorization header."""
        scheme, _, given = authorization.partition(" ")
        if scheme.lower() == "bearer":
            for token, access in ((self.console, Access.ALL), (self.metrics, Access.METRICS)):
                if token is not None and hmac.compare_digest(given.strip().encode(), token.encode()):
                    return access
        return Access.NONE


def load_tokens(console_file: Path | None, metrics_file: Path | None, environment: Mapping[str, str]) -> Tokens:
    """Makes the console's token if none is set. A scraper could not use one that changed with every start."""
    console = _read(console_file, CONSOLE_VARIABLE, environment)
    metrics = _read(metrics_file, METRICS_VARIABLE, environment)
    if console is not None and console == metrics:
        raise ConfigError("the metrics token must differ from the console's token, or it could do more than read")
    return Tokens(console or secrets.token_hex(24), metrics, console_was_made=console is None)


def _read(file: Path | None, variable: str, environment: Mapping[str, str]) -> str | None:
    """Prefers the file to the variable. No error message contains the token."""
    if file is None:
        source, token = f"${variable}", environment.get(variable, "").strip()
        if not token:
            return None
    else:
        try:
            with file.open(encoding="latin-1") as opened:
                source, token = str(file), opened.read(2 * _MAX_LENGTH).strip()
        except OSError as error:
            raise ConfigError(f"cannot read the token file {file}: {error.strerror}") from None
    if not re.fullmatch(f"[!-~]{{1,{_MAX_LENGTH}}}", token):
        raise ConfigError(f"the token in {source} must be 1 to {_MAX_LENGTH} ASCII characters, with no spaces")
    return token

"""The options after a URL's `?`: which there are, and what each may be."""

import os
import pkgutil
import re
import ssl
from typing import Any
from urllib.parse import parse_qs

from redis.asyncio.connection import SSLConnection
from redis.connection import parse_url

from fleet.errors import ConfigError
from fleet.transport.address import SEPARATOR_HINT, check_provider
from fleet.util import checks

_SWITCH = {"yes": True, "true": True, "on": True, "1": True, "no": False, "false": False, "off": False, "0": False}
# Fleet sets its own time limits, resends for itself and reads bytes, so a URL that was written for
# another library cannot change those.
_IGNORED = {
    *("socket_timeout", "socket_connect_timeout", "socket_keepalive", "socket_read_size", "health_check_interval"),
    *("retry_on_timeout", "retry_on_error", "max_connections", "timeout", "lib_name", "lib_version"),
    *("protocol", "legacy_responses", "decode_responses", "encoding", "encoding_errors"),
}


def _as_given(what: str, value: str) -> str:
    return value


def _switch(what: str, value: str) -> bool:
    if value.lower() not in _SWITCH:
        raise ConfigError(f"{what} must be yes or no")
    return _SWITCH[value.lower()]


def _number(what: str, value: str) -> int:
    if not re.fullmatch("[0-9]{1,9}", value):
        raise ConfigError(f"{what} must be a whole number, 0 or more")
    return int(value)


def _word(what: str, value: str) -> str:
    if not re.fullmatch("[!-~]+", value):
        raise ConfigError(f"{what} must be ASCII, with no spaces")
    return value


def _path(what: str, value: str) -> str:
    if "\0" in value or not os.access(value, os.R_OK):
        raise ConfigError(f"{what} names {value!r}, which cannot be read")
    return value


def _certificate_rule(what: str, value: str) -> str:
    """Celery's URLs say CERT_NONE, and redis-py's say none."""
    if (rule := value.lower().removeprefix("ssl.").removeprefix("cert_")) not in ("none", "optional", "required"):
        raise ConfigError(f"{what} must be required, optional or none")
    return rule


def _verify_flags(what: str, value: str) -> list[ssl.VerifyFlags]:
    names = re.findall(r"\w+", value)
    checks.known_options(what, names, ssl.VerifyFlags.__members__)
    return [ssl.VerifyFlags[name] for name in names]


def _provider(what: str, value: str) -> object:
    try:
        named = pkgutil.resolve_name(value)
        provider = named() if isinstance(named, type) else named
    except Exception as error:
        raise ConfigError(f"{what} must be MODULE:NAME, on Python's path: {type(error).__name__}: {error}") from error
    return check_provider(what, provider)


# These are Fleet's, and the rest are redis-py's.
OWN: dict[str, checks.Check] = {
    "wait_for_replica": _switch,
    "sentinel_username": _as_given,
    "sentinel_password": _as_given,
    "credential_provider": _provider,
}
_PLAIN: dict[str, checks.Check] = {"db": _number, "username": _as_given, "password": _as_given, "client_name": _word}
_TLS: dict[str, checks.Check] = {
    **dict.fromkeys(("ssl_keyfile", "ssl_certfile", "ssl_ca_certs", "ssl_ca_path"), _path),
    **dict.fromkeys(("ssl_ca_data", "ssl_ciphers", "ssl_password"), _as_given),
    **dict.fromkeys(("ssl_include_verify_flags", "ssl_exclude_verify_flags"), _verify_flags),
    "ssl_cert_reqs": _certificate_rule,
    "ssl_check_hostname": _switch,
    "ssl_min_version": _number,
}
_ALL = OWN | _PLAIN | _TLS


def read(url: str) -> dict[str, Any]:
    """The arguments of a connection to the URL's node, and the options in OWN."""
    place, _, query = url.partition("#")[0].partition("?")
    given = {name: values[0] for name, values in parse_qs(query).items() if name not in _IGNORED}
    _check_passwords(query, given)
    options = checks.options("the Redis URL", given, _ALL)
    if tls := {name: value for name, value in options.items() if name in _TLS}:
        if not url.startswith("rediss:"):
            raise ConfigError(f"the Redis URL has {next(iter(tls))}, so it must start with rediss://")
        _check_tls(tls)
    parts = dict(parse_url(place))  # type: ignore[no-untyped-call]
    parts.pop("connection_class", None)
    # As in redis-py, ?db= wins over the path, and the credentials before the @ over those after the ?.
    return options | parts | ({"db": options["db"]} if "db" in options else {})


def _check_passwords(query: str, given: dict[str, str]) -> None:
    """Errors quote names and values, so one that may be part of a password is refused before anything looks at it."""
    if parse_qs(query.partition("password=")[2].partition("&")[2]).keys() - _ALL.keys() - _IGNORED:
        raise ConfigError("the Redis URL has an unknown option after a password; write any & in the password as %26")
    if any("password=" in value for name, value in given.items() if not name.endswith("password")):
        raise ConfigError(f"the Redis URL has a password inside another option; {SEPARATOR_HINT}")


def _check_tls(tls: dict[str, Any]) -> None:
    """Left to the first connection, a mistake here would look like an outage."""
    try:
        SSLConnection(**tls).ssl_context.get()
    except (OSError, ValueError, TypeError) as error:
        raise ConfigError(f"the Redis URL's TLS options ({', '.join(tls)}) do not work: {error}") from None

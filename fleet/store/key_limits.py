"""Plans for the limits that keys have of their own. Keys are given as they are stored."""

import json
from collections.abc import Iterable, Mapping

from fleet.errors import ConfigError
from fleet.model import key_limits
from fleet.model.job_options import read_label
from fleet.model.key_limits import KEY_CHECKS, KeyInfo
from fleet.store.calls import call
from fleet.store.keys import Keys
from fleet.transport.plans import Plan


def change(keys: Keys, key: str, changes: Mapping[str, float | None], reset: Iterable[str]) -> Plan[None]:
    given = {name: "" if value is None else repr(value) for name, value in changes.items()}
    arguments = {"key": key, "settings": json.dumps(given | dict.fromkeys(reset, False))}
    if (yield from call("set_key", keys, arguments | {"most_keys": key_limits.MAX_KEYS}))["is_full"]:
        raise ConfigError(
            f"profile {keys.profile!r} already has {key_limits.MAX_KEYS:,} keys with limits of their own, which is the"
            " most; reset some, and give the profile the limits that most keys share"
        )


def read(keys: Keys, key: str = "", cursor: str = "0") -> Plan[tuple[list[KeyInfo], str]]:
    """One key, or else a page of those that have limits of their own; and the next cursor, which is "0" at the end."""
    reply = yield from call("read_keys", keys, {"key": key, "cursor": cursor}, durable=False)
    defaults = dict(zip(KEY_CHECKS, map(bytes.decode, reply["defaults"]), strict=True))
    return [_info(defaults, *each) for each in reply["found"]], reply["cursor"].decode()


def _info(defaults: dict[str, str], key: bytes, stored: bytes, throttled_ms: int) -> KeyInfo:
    limits = defaults | (own := json.loads(stored))
    return KeyInfo(
        key=read_label(key.decode()),
        budget=int(limits["budget"]) if limits["budget"] else None,
        rate=float(limits["rate"]) if limits["rate"] else None,
        max_queue=int(limits["max_queue"]) if limits["max_queue"] else None,
        own=tuple(name for name in KEY_CHECKS if name in own),
        throttled_for=throttled_ms / 1000,
    )

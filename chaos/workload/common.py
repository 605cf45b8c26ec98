"""The app, and the options that its profiles and tasks share."""

import zlib
from typing import Any

from chaos.setting import FLOOD, PROFILES, Setting
from chaos.source import connect_from
from fleet import Fleet, Profile

TENANTS = 5

setting = Setting.inherited()
journals = {name: setting.journal(name) for name in (*PROFILES, FLOOD)}
if setting.address:
    connect_from(setting.address)

app = Fleet()


def unless_default(**options: Any) -> dict[str, Any]:
    """Leaves out those that this round leaves to Fleet."""
    return {name: value for name, value in options.items() if name not in setting.defaults}


def declare(name: str, **options: Any) -> Profile:
    shared = unless_default(lease=setting.lease, keep_dead=setting.keep)
    return app.profile(name, budget=PROFILES[name].budget, **shared, **options)


TIMES = unless_default(retry_delay=0.05, keep_result=setting.keep)
# No fault uses these up, so a job fails only if it aborts.
PERSISTENT: dict[str, Any] = {"retries": 1000, "max_crashes": 1000, **TIMES}
# The default hour of large results would be gigabytes, which a new replica must copy.
WITH_LARGE_RESULTS: dict[str, Any] = {**PERSISTENT, "keep_result": setting.keep}


def dice_of(number: int) -> int:
    return zlib.crc32(number.to_bytes(4))


def tenant_of(number: int) -> int:
    return 1 + dice_of(number) // 1000 % TENANTS

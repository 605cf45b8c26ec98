"""Lets the seed choose a round's settings, and its mix of features."""

from dataclasses import replace
from random import Random

from chaos.flow_plan import FLOW_PROFILES
from chaos.setting import DEFAULT_LEASE, FAST_PROFILES, OPTIONS_WITH_DEFAULTS, PROFILES, Setting

_WORKER_OPTIONS = ("--max-jobs-per-child=2000", "--poll-interval=5s", "--max-idle-per-child=2s")


def vary(setting: Setting, chance: Random) -> Setting:
    """One round in five leaves every option to Fleet, and one in four has every feature."""
    share_left = 1 if chance.random() < 0.2 else 0.4
    defaults = [name for name in OPTIONS_WITH_DEFAULTS if chance.random() < share_left]
    # Rounds with the default lease wait long for each killed worker, so they are the fewer.
    if share_left < 1 and "lease" in defaults and chance.random() < 0.75:
        defaults.remove("lease")
    share_on = 1 if chance.random() < 0.25 else 0.5
    chosen = {chance.choice(FAST_PROFILES), *(name for name in PROFILES if chance.random() < share_on)}
    if "flows" in chosen:
        chosen.update(FLOW_PROFILES)
    return replace(
        setting,
        lease=DEFAULT_LEASE if "lease" in defaults else chance.choice([2, 2, 4]),
        defaults=defaults,
        profiles=[name for name in PROFILES if name in chosen],
        rate=setting.rate * chance.choice([0.25, 1, 1]),
        worker_options=[option for option in _WORKER_OPTIONS if share_left < 1 and chance.random() < 0.25],
        hooks=chance.random() < 0.3,
        upgrades=chance.random() < 0.4,
    )

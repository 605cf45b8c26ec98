"""The `--cost` option of `fleet submit` and `fleet run`."""

from collections.abc import Sequence

import click

from fleet.admin.profiles import read_profile
from fleet.api.app import Fleet
from fleet.errors import ConfigError
from fleet.model.resources import Quota, check_names

cost_option = click.option(
    "--cost",
    "costs",
    multiple=True,
    metavar="QUOTA=AMOUNT",
    help="How much of a quota it uses, as in tokens=500. Repeatable.",
)


def read_cost(app: Fleet, profile: str, costs: Sequence[str]) -> dict[str, float] | None:
    """A command has none of the user's code, so the names are checked against the quotas in Redis."""
    if not costs:
        return None
    cost = dict(map(_amount, costs))
    stored = app.backend.run(read_profile(app.backend, profile, for_work=True))
    check_names("--cost", cost, {name: Quota(use.amount, use.per) for name, use in stored.quotas.items()})
    return cost


def _amount(text: str) -> tuple[str, float]:
    name, _, amount = text.partition("=")
    try:
        return name, float(amount)
    except ValueError:
        raise ConfigError(f"--cost takes QUOTA=AMOUNT, as in tokens=500, not {text[:60]!r}") from None

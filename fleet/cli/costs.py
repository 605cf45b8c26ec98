"""The `--cost` option of `fleet submit` and `fleet run`."""

from collections.abc import Sequence

import click

from fleet.admin.profiles import checked_keys
from fleet.api.app import Fleet
from fleet.errors import ConfigError
from fleet.model.resources import Quota, check_names
from fleet.store import profiles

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
    cost, backend = dict(map(_amount, costs)), app.backend
    keys = checked_keys(backend, profile)
    stored = backend.run(backend.declaring(keys.profile, lambda: profiles.snapshot(keys)))
    check_names("--cost", cost, {name: Quota(use.amount, use.per) for name, use in stored.quotas.items()})
    return cost


def _amount(text: str) -> tuple[str, float]:
    name, _, amount = text.partition("=")
    try:
        return name, float(amount)
    except ValueError:
        raise ConfigError(f"--cost takes QUOTA=AMOUNT, as in tokens=500, not {text[:60]!r}") from None

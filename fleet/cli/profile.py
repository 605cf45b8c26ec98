"""`fleet profile`: an operator's changes to a profile, which take effect at once."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import click

from fleet.admin.profiles import override_settings
from fleet.api.app import Fleet
from fleet.cli.parsing import DURATION, FleetGroup, with_app
from fleet.cli.status import print_profiles
from fleet.errors import ConfigError
from fleet.model.settings import PROFILE_CHECKS
from fleet.store.profiles import OPERATOR_SETTINGS
from fleet.util import checks


@click.group(cls=FleetGroup)
def profile() -> None:
    """Change a profile while it runs."""


def _change(app: Fleet, name: str, changes: Mapping[str, object], reset: Iterable[str] = ()) -> None:
    print_profiles([app.backend.run(override_settings(app.backend, name, changes, reset))])


@profile.command("set")
@click.argument("name")
@click.option("--budget", type=int, help="Jobs at once in the fleet. Running jobs finish if it is lowered.")
@click.option("--max-queue", metavar="COUNT|none", help="Waiting jobs, past which newcomers are shed.")
@click.option("--lease", type=DURATION, help="How long a silent worker keeps its slots.")
@click.option("--keep-dead", type=DURATION, help="How long dead letters are kept.")
@click.option("--rate", metavar="NUMBER|none", help="Starts a second in the fleet.")
@click.option("--burst", metavar="COUNT|none", help="Starts at once under the rate.")
@click.option("--key-budget", metavar="COUNT|none", help="Jobs at once for one key.")
@click.option("--key-max-queue", metavar="COUNT|none", help="Waiting jobs for one key.")
@with_app
def set_(app: Fleet, name: str, **given: Any) -> None:
    """Override what the code declares, until it is reset."""
    changes = {}
    with warnings.catch_warnings(record=True, action="always") as caught:
        for setting, value in given.items():
            if value is not None:
                option = "--" + setting.replace("_", "-")
                changes[setting] = PROFILE_CHECKS[setting](option, _number(option, value))
    for warning in caught:
        click.echo(f"Warning: {warning.message}", err=True)
    if not changes:
        raise click.UsageError("give at least one setting, such as --budget 4")
    _change(app, name, changes)


def _number(option: str, value: float | str) -> float | None:
    if not isinstance(value, str):
        return value
    try:
        return None if value.strip().lower() == "none" else float(value) if option == "--rate" else int(value)
    except ValueError:
        kind = "a number" if option == "--rate" else "a whole number"
        raise ConfigError(f"{option} must be {kind} or 'none', not {value!r}") from None


@profile.command()
@click.argument("name")
@click.argument("settings", nargs=-1)
@with_app
def reset(app: Fleet, name: str, settings: tuple[str, ...]) -> None:
    """Go back to what the code declares, for all settings or those named. A pause stays."""
    names = [setting.lower().replace("-", "_") for setting in settings]
    checks.known_options("a profile", names, OPERATOR_SETTINGS)
    _change(app, name, {}, names or OPERATOR_SETTINGS)


@profile.command()
@click.argument("name")
@with_app
def pause(app: Fleet, name: str) -> None:
    """Start no more jobs. Running jobs finish, and new ones are still queued."""
    _change(app, name, {"paused": True})


@profile.command()
@click.argument("name")
@with_app
def resume(app: Fleet, name: str) -> None:
    """Start jobs again."""
    _change(app, name, {}, ["paused"])

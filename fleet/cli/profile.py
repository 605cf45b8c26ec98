"""`fleet profile`: an operator's changes to a profile, which take effect at once."""

import math
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import Any

import click

from fleet.admin import key_limits
from fleet.admin.profiles import checked_keys, override_settings, read_profile
from fleet.api.app import Fleet
from fleet.cli.confirming import confirm, yes_option
from fleet.cli.output import print_json, print_table
from fleet.cli.parsing import DURATION, FleetGroup, json_option, with_app
from fleet.cli.profile_deletion import delete, purge
from fleet.cli.status import print_profiles
from fleet.errors import ConfigError
from fleet.model.key_limits import KEY_CHECKS, KeyInfo
from fleet.model.settings import PROFILE_CHECKS
from fleet.store import migrations
from fleet.store.profiles import OPERATOR_SETTINGS, stored_format
from fleet.util import checks


@click.group(cls=FleetGroup)
def profile() -> None:
    """Change a profile while it runs, or purge, delete or upgrade it."""


profile.add_command(purge)
profile.add_command(delete)


def _change(app: Fleet, name: str, changes: Mapping[str, object], reset: Iterable[str] = ()) -> None:
    print_profiles([app.backend.run(override_settings(app.backend, name, changes, reset))])


@profile.command("set")
@click.argument("name")
@click.option("--budget", type=int, help="How many jobs may run at once, across all workers. Lowering it stops no job.")
@click.option("--max-queue", metavar="COUNT|none", help="How many jobs may wait. Further ones are refused.")
@click.option("--lease", type=DURATION, help="How long a worker may be silent before others take over its jobs.")
@click.option("--keep-dead", type=DURATION, help="How long dead letters are kept.")
@click.option("--rate", metavar="NUMBER|none", help="How many jobs may start in a second, across all workers.")
@click.option("--burst", metavar="COUNT|none", help="With a rate: how many may start at once after a quiet spell.")
@click.option("--key-budget", metavar="COUNT|none", help="How many jobs of one key (tenant) may run at once.")
@click.option("--key-rate", metavar="NUMBER|none", help="How many jobs of one key may start in a second.")
@click.option("--key-max-queue", metavar="COUNT|none", help="How many jobs of one key may wait.")
@with_app
def set_(app: Fleet, name: str, **given: Any) -> None:
    """Override the settings in the code, until you reset them."""
    _change(app, name, _checked(given, PROFILE_CHECKS))


def _checked(given: Mapping[str, Any], known: Mapping[str, checks.Check]) -> dict[str, Any]:
    changes = {}
    with warnings.catch_warnings(record=True, action="always") as caught:
        for setting, value in given.items():
            if value is not None:
                option = "--" + setting.replace("_", "-")
                changes[setting] = known[setting](option, _number(option, value))
    for warning in caught:
        click.echo(f"Warning: {warning.message}", err=True)
    if not changes:
        raise click.UsageError("give at least one setting, such as --budget 4")
    return changes


def _number(option: str, value: float | str) -> float | None:
    if not isinstance(value, str):
        return value
    try:
        return None if value.strip().lower() == "none" else float(value) if option.endswith("rate") else int(value)
    except ValueError:
        kind = "a number" if option.endswith("rate") else "a whole number"
        raise ConfigError(f"{option} must be {kind} or 'none', not {value!r}") from None


def _setting_names(typed: Iterable[str]) -> list[str]:
    return [setting.lower().replace("-", "_") for setting in typed]


@profile.command()
@click.argument("name")
@click.argument("settings", nargs=-1)
@with_app
def reset(app: Fleet, name: str, settings: tuple[str, ...]) -> None:
    """Go back to the settings in the code: all, or those named. A paused profile stays paused."""
    names = _setting_names(settings)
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
@click.option("--key", help="Resume only this key, which Throttled has held back.")
@with_app
def resume(app: Fleet, name: str, key: str | None) -> None:
    """Start jobs again, after a pause or after a task has raised Throttled."""
    app.backend.run(key_limits.end_throttle(app.backend, name, key))
    if key is None:
        _change(app, name, {}, ["paused"])
    else:
        _print_key(app, name, key)


@profile.command()
@click.argument("name")
@yes_option
@with_app
def upgrade(app: Fleet, name: str, yes: bool) -> None:
    """Bring a profile that an older release stored up to this release's format.

    A worker or a submit does this too. The older release's workers are told to finish their jobs and exit, and get one
    lease for that. Afterwards that release cannot use the profile.
    """
    backend, keys = app.backend, checked_keys(app.backend, name)
    if 0 < backend.run(stored_format(keys)) < migrations.FORMAT:
        confirm(f"upgrade profile {keys.profile}, which shuts older releases out for good", yes=yes, dry_run=False)
        backend.run(migrations.upgrade(keys, takes_over=True, patient=True))
        click.echo(f"Upgraded profile {keys.profile} to format {migrations.FORMAT}.")
    else:
        click.echo(f"Profile {backend.run(read_profile(backend, name)).name} is already in format {migrations.FORMAT}.")


@profile.command("set-key")
@click.argument("name")
@click.argument("key")
@click.option("--budget", metavar="COUNT|none", help="How many of its jobs may run at once.")
@click.option("--rate", metavar="NUMBER|none", help="How many of its jobs may start in a second.")
@click.option("--max-queue", metavar="COUNT|none", help="How many of its jobs may wait.")
@with_app
def set_key(app: Fleet, name: str, key: str, **given: Any) -> None:
    """Give one key (tenant) limits of its own, until you reset them."""
    app.backend.run(key_limits.set_key(app.backend, name, key, _checked(given, KEY_CHECKS)))
    _print_key(app, name, key)


@profile.command("reset-key")
@click.argument("name")
@click.argument("key")
@click.argument("limits", nargs=-1)
@with_app
def reset_key(app: Fleet, name: str, key: str, limits: tuple[str, ...]) -> None:
    """Give a key the profile's limits again: all, or those named."""
    app.backend.run(key_limits.reset_key(app.backend, name, key, _setting_names(limits)))
    _print_key(app, name, key)


@profile.command()
@click.argument("name")
@click.argument("key", required=False)
@json_option
@with_app
def keys(app: Fleet, name: str, key: str | None, as_json: bool) -> None:
    """List the keys that have limits of their own, or show any one key."""
    found = _all_keys(app, name) if key is None else [app.backend.run(key_limits.get_key(app.backend, name, key))]
    if as_json:
        print_json(list(map(asdict, found)))
    elif found:
        _print_keys(found)
    else:
        click.echo(f"No key of profile {name} has limits of its own.")


def _all_keys(app: Fleet, name: str) -> list[KeyInfo]:
    found: dict[str, KeyInfo] = {}
    cursor = None
    while True:
        page = app.backend.run(key_limits.list_keys(app.backend, name, cursor))
        found |= {info.key: info for info in page}
        if (cursor := page.cursor) is None:
            return [found[key] for key in sorted(found)]


def _print_key(app: Fleet, name: str, key: str) -> None:
    _print_keys([app.backend.run(key_limits.get_key(app.backend, name, key))])


def _print_keys(found: list[KeyInfo]) -> None:
    def row(info: KeyInfo) -> list[object]:
        rate = None if info.rate is None else f"{info.rate:g}/s"
        limits = ["none" if limit is None else limit for limit in (info.budget, rate, info.max_queue)]
        throttled = checks.show_duration(math.ceil(info.throttled_for)) if info.throttled_for else ""
        return [info.key, *limits, ", ".join(info.own), throttled]

    header = ["key", "budget", "rate", "max queue", "its own", "throttled for"]
    print_table(header, list(map(row, found)), numeric=header[1:4])

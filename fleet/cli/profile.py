"""`fleet profile`: an operator's changes to a profile, which take effect at once."""

from collections.abc import Iterable, Mapping

import click

from fleet import checks
from fleet.cli.common import DURATION, Group, with_app
from fleet.cli.status import print_profiles
from fleet.client.app import Fleet
from fleet.errors import ConfigError
from fleet.settings import DEFAULT_LEASE, MIN_LEASE

_SETTINGS = ("budget", "max_queue", "lease", "keep_dead")


@click.group(cls=Group)
def profile() -> None:
    """Change a profile while it runs."""


def _change(app: Fleet, name: str, changes: Mapping[str, object], reset: Iterable[str] = ()) -> None:
    print_profiles([app.backend.run(app.override(name, changes, reset))])


@profile.command("set")
@click.argument("name")
@click.option("--budget", type=int, help="Jobs at once in the fleet. Running jobs finish if it is lowered.")
@click.option("--max-queue", metavar="COUNT|none", help="Waiting jobs, past which newcomers are shed.")
@click.option("--lease", type=DURATION, help="How long a silent worker keeps its slots.")
@click.option("--keep-dead", type=DURATION, help="How long dead letters are kept.")
@with_app
def set_(
    app: Fleet,
    name: str,
    budget: int | None,
    max_queue: str | None,
    lease: float | None,
    keep_dead: float | None,
) -> None:
    """Override what the code declares, until it is reset."""
    changes: dict[str, object] = {}
    if budget is not None:
        changes["budget"] = checks.count("--budget", budget, 1)
    if max_queue is not None:
        changes["max_queue"] = _bound("--max-queue", max_queue)
    if lease is not None:
        if lease <= 0:
            click.echo(f"Warning: --lease must be above zero; using {DEFAULT_LEASE:g}s", err=True)
        changes["lease"] = checks.seconds("--lease", lease, MIN_LEASE) if lease > 0 else DEFAULT_LEASE
    if keep_dead is not None:
        changes["keep_dead"] = checks.seconds("--keep-dead", keep_dead, 1)
    if not changes:
        raise click.UsageError("give at least one setting, such as --budget 4")
    _change(app, name, changes)


def _bound(option: str, text: str) -> int | None:
    if text.strip().lower() == "none":
        return None
    try:
        number = int(text)
    except ValueError:
        raise ConfigError(f"{option} must be a whole number or 'none', not {text!r}") from None
    return checks.count(option, number, 0)


@profile.command()
@click.argument("name")
@click.argument("settings", nargs=-1)
@with_app
def reset(app: Fleet, name: str, settings: tuple[str, ...]) -> None:
    """Go back to what the code declares, for all settings or those named. A pause stays."""
    names = [setting.lower().replace("-", "_") for setting in settings]
    checks.known_options("a profile", names, _SETTINGS)
    _change(app, name, {}, names or _SETTINGS)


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

"""What the commands that change many jobs share: the question before, and the progress meanwhile."""

import contextlib
import sys
from collections.abc import Callable, Iterator

import click

from fleet.api.progress_bar import ProgressBar
from fleet.errors import Unavailable

# For fewer jobs, the work is done before anybody could read a bar.
_LEAST_FOR_BAR = 1000


yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")


def confirm_options(command: Callable[..., None]) -> Callable[..., None]:
    command = click.option("--dry-run", is_flag=True, help="Only say how many there are.")(command)
    return yes_option(command)


def confirm(what: str, *, yes: bool, dry_run: bool) -> bool:
    """Says what is about to be done, as in "retry 3 dead letters", and returns whether to do it."""
    if dry_run:
        click.echo(f"Would {what}.")
        return False
    click.echo(f"About to {what}.", err=True)
    if yes:
        return True
    try:
        is_confirmed = click.confirm("Go on?", err=True)
    except click.Abort:
        is_confirmed = False
        click.echo(err=True)
    if not is_confirmed:
        raise click.ClickException("nothing was changed" + ("" if sys.stdin.isatty() else "; in a script, add --yes"))
    return True


@contextlib.contextmanager
def progress(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """Gives a function that adds to the count. After Ctrl-C or an outage, it says how far the work got."""
    bar, done = ProgressBar(label if total >= _LEAST_FOR_BAR else None, total), 0

    def add(count: int) -> None:
        nonlocal done
        done += count
        bar.show(done)

    bar.start()
    try:
        yield add
    except (KeyboardInterrupt, Unavailable):
        click.echo(f"Stopped after {done:,} of {max(done, total):,}. Run the command again for the rest.", err=True)
        raise
    finally:
        bar.stop(done)

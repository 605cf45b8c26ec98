"""The one error that the benchmark raises."""

import click

# Any one wait is given up after this many seconds.
PATIENCE = 90


class BenchError(click.ClickException):
    """The race cannot give an honest figure, so it gives none."""

"""The one error that the benchmark raises."""

import click


class BenchError(click.ClickException):
    """The race cannot give an honest figure, so it gives none."""

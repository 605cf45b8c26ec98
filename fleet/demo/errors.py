"""Why a demo ends early."""

from fleet import FleetError


class DemoError(FleetError):
    """The demo cannot go on."""


class Interrupted(Exception):
    """A signal asked the demo to stop."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.number = number

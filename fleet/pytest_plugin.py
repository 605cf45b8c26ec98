"""The fixture that installing Fleet gives pytest. It is not in `fleet.testing`, which must work without pytest."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack

import pytest

from fleet.testing import Harness


@pytest.fixture
def fleet_harness() -> Iterator[Callable[..., Harness]]:
    """`harness = fleet_harness(app)` puts the app in a Harness until the test ends."""
    with ExitStack() as harnesses:
        yield lambda app, now=None: harnesses.enter_context(Harness(app, now))

"""The fixture that installing Fleet gives pytest. It is not in `fleet.testing`, which must work without pytest."""

import pkgutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from datetime import datetime
from typing import Any

import pytest

from fleet.api.app import Fleet
from fleet.errors import ConfigError
from fleet.testing import Harness


def pytest_addoption(parser: pytest.Parser) -> None:
    what = "exception classes, such as AssertionError, that fail the test when a task raises them in fleet_harness"
    parser.addini("fleet_reraise", what, type="args")


def _import_class(name: str) -> Any:
    try:
        return pkgutil.resolve_name(name if "." in name or ":" in name else f"builtins:{name}")
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigError(f"fleet_reraise names {name!r}, which cannot be imported: {error}") from None


@pytest.fixture
def fleet_harness(pytestconfig: pytest.Config) -> Iterator[Callable[..., Harness]]:
    """`harness = fleet_harness(app)` puts the app in a Harness until the test ends."""

    def enter(
        app: Fleet, now: datetime | None = None, *, reraise: Iterable[type[BaseException]] | None = None
    ) -> Harness:
        if reraise is None:
            reraise = [_import_class(name) for name in pytestconfig.getini("fleet_reraise")]
        return harnesses.enter_context(Harness(app, now, reraise=reraise))

    with ExitStack() as harnesses:
        yield enter

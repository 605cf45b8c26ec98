"""Loads the user's app from text such as `tasks:app`, for the commands and for children."""

import importlib
import os
import sys
import traceback
import warnings
from types import ModuleType
from typing import TypeVar

from fleet.errors import ConfigError, FleetError, FleetWarning
from fleet.executor import if_django
from fleet.executor.messages import Setup
from fleet.model.definitions import App, ProfileDef
from fleet.util import checks, log_setup

A = TypeVar("A", bound=App)

# True in a worker's children, where importing the app must not start a worker of its own.
in_child = False
# The on_child_start hooks that this process has run because it is a child. A dispatch here must not repeat them.
child_hooks: set[object] = set()
os.register_at_fork(after_in_child=child_hooks.clear)


def hook_key(hook: object) -> object:
    """Equal hooks count as one, as two mentions of a bound method do. A hook need not be hashable."""
    try:
        hash(hook)
    except TypeError:
        return id(hook)
    return hook


def load_app(spec: str, kind: type[A]) -> A:
    """Takes `module:name`, or a path in place of the module. A module with one app needs no name."""
    module_name, _, attribute = spec.strip().partition(":")
    folder = os.getcwd()
    if module_name.endswith(".py") or os.sep in module_name:
        path = os.path.abspath(module_name).removesuffix(".py")
        if os.path.commonpath([path, folder]) != folder:
            folder = os.path.dirname(path)
        module_name = os.path.relpath(path, folder).replace(os.sep, ".")
    if not module_name or module_name.startswith("."):
        raise ConfigError(f"{spec!r} names no module; write it like tasks:app")
    if folder not in sys.path:
        sys.path.insert(0, folder)
    module = _import(module_name, folder)
    if_django.close_connections()
    apps = {name: value for name, value in vars(module).items() if isinstance(value, kind)}
    if not attribute:
        if not apps:
            raise ConfigError(f"module {module_name!r} has no Fleet app; name the module that calls Fleet()")
        if len(set(apps.values())) > 1:
            example = f"{module_name}:{next(iter(apps))}"
            raise ConfigError(f"module {module_name!r} has several apps ({', '.join(apps)}); name one, as in {example}")
        return next(iter(apps.values()))
    if not hasattr(module, attribute):
        raise ConfigError(f"module {module_name!r} has no {attribute!r}{checks.suggestion(attribute, apps)}")
    app = getattr(module, attribute)
    if not isinstance(app, kind):
        raise ConfigError(f"{spec} is a {type(app).__name__}, not a Fleet{checks.suggestion(attribute, apps)}")
    return app


def load_for_child(setup: Setup, app: App | None) -> tuple[App, ProfileDef]:
    """Imports the app unless it is given, and gives it the supervisor's Redis and log settings."""
    warnings.simplefilter("ignore", FleetWarning)  # the supervisor has logged them
    if app:
        if_django.forget_parent()
    # A task, or an executor of the user's, may fork this process.
    os.register_at_fork(after_in_child=if_django.forget_parent)
    app = app or load_app(setup["app"], App)
    for module in setup["modules"]:
        importlib.import_module(module)
    if setup["modules"]:
        if_django.close_connections()
    app.backend.point_at(setup["url"])
    if setup["log_level"]:
        log_setup.set_up_child(setup["log_level"], setup["log_format"])
    return app, app.registry.profiles[setup["profile"]]


def _import(name: str, folder: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise ConfigError(f"there is no module {name!r} in {folder} or on Python's path") from None
        cause = str(error) if isinstance(error, FleetError) else f"{type(error).__name__}: {error}"
        raise ConfigError(f"cannot import {name!r}: {cause}{_where(error)}") from error


def _where(error: BaseException) -> str:
    """The last line of the user's own code on the way to the error."""
    ours = (os.path.dirname(os.path.dirname(__file__)) + os.sep, os.path.dirname(os.__file__) + os.sep, "<")
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(ours)]
    return f" ({os.path.relpath(frames[-1].filename)}, line {frames[-1].lineno})" if frames else ""

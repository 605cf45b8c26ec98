"""Finds the user's app from text such as `tasks:app`."""

import importlib
import os
import sys
import traceback
from types import ModuleType

from fleet.api.app import Fleet
from fleet.errors import ConfigError, FleetError
from fleet.util import checks

# True in a worker's children, where importing the app must not start a worker of its own.
in_child = False


def load_app(spec: str) -> Fleet:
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
    apps = {name: value for name, value in vars(module).items() if isinstance(value, Fleet)}
    if not attribute:
        if len(set(apps.values())) != 1:
            found = f"several apps ({', '.join(apps)})" if apps else "no Fleet app"
            raise ConfigError(f"module {module_name!r} has {found}; name one, as in {module_name}:app")
        return next(iter(apps.values()))
    if not hasattr(module, attribute):
        raise ConfigError(f"module {module_name!r} has no {attribute!r}{checks.suggestion(attribute, apps)}")
    app = getattr(module, attribute)
    if not isinstance(app, Fleet):
        raise ConfigError(f"{spec} is a {type(app).__name__}, not a Fleet{checks.suggestion(attribute, apps)}")
    return app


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

"""Works out how a new process can import an app that this one has in memory."""

import os
import sys
from typing import TYPE_CHECKING

from fleet.executor.child_process import AppSpec
from fleet.inline import nested_leases

if TYPE_CHECKING:
    from fleet.api.app import Fleet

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


def app_spec_of(app: "Fleet") -> AppSpec:
    """Importing a script would run it again, and what a function declared is not there after an import."""
    url = app.backend.address.url
    modules = list(app.declared_in)
    if None not in modules:
        for module in filter(None, modules):
            for name, value in vars(sys.modules[module]).items():
                if value is app:
                    return AppSpec(
                        app, f"{module}:{name}", [each for each in modules if each], url, free_leases=nested_leases.free
                    )
    return AppSpec(app, "", [], url, free_leases=nested_leases.free)


def importing_module() -> str | None:
    """The module whose import is running this code, if a new process could import it too."""
    frame = sys._getframe()
    while frame.f_code.co_name != "<module>" and frame.f_back:
        frame = frame.f_back
    name = frame.f_globals.get("__name__", "__main__")
    return name if frame.f_code.co_name == "<module>" and _is_importable(name) else None


def _is_importable(name: str) -> bool:
    """Not so for a script, or a module that was loaded from a path."""
    top = name.partition(".")[0]
    loaded = getattr(sys.modules.get(top), "__spec__", None)
    found = (finder.find_spec(top, None) for finder in sys.meta_path if hasattr(finder, "find_spec"))
    spec = next(filter(None, found), None) if loaded and top != "__main__" else None
    return bool(spec and loaded and spec.origin == loaded.origin and name in sys.modules)

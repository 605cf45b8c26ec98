"""Works out how a new process can import an app that this one has in memory."""

import os
import sys

from fleet.client.backend import Backend
from fleet.executor.child_process import AppSpec
from fleet.inline import nested_leases
from fleet.model.definitions import App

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


def app_spec_of(backend: Backend) -> AppSpec:
    """Importing a script would run it again, and what a function declared is not there after an import."""
    app, url = App(backend), backend.address.url
    modules = list(backend.registry.declared_in)
    if None not in modules:
        for module in filter(None, modules):
            for name, value in vars(sys.modules[module]).items():
                # isinstance would evaluate a lazy proxy.
                if issubclass(type(value), App) and value.backend is backend:
                    return AppSpec(
                        app, f"{module}:{name}", [each for each in modules if each], url, free_leases=nested_leases.free
                    )
    return AppSpec(app, "", [], url, free_leases=nested_leases.free)

"""Works out how a new process can import an app that this one has in memory."""

import sys

from fleet.client.backend import Backend
from fleet.executor.child_process import AppSpec
from fleet.inline import nested_leases
from fleet.model.definitions import App


def app_spec_of(backend: Backend) -> AppSpec:
    """Children import the app only if importing modules declared all of it. Otherwise they are forks.

    Importing a script would run it again, an import does not repeat what a function has declared, and a module that
    has left `sys.modules` may have failed to import.
    """
    app, url = App(backend), backend.url_for_child
    declared_in = list(backend.registry.declared_in)
    modules = {module: found for module in declared_in if module and (found := sys.modules.get(module))}
    if len(modules) == len(declared_in):
        for module, found in modules.items():
            # A copy, since the caller's job is running on another thread, and may add a global.
            for name, value in vars(found).copy().items():
                # isinstance would evaluate a lazy proxy.
                if issubclass(type(value), App) and value.backend is backend:
                    return AppSpec(app, f"{module}:{name}", list(modules), url, free_leases=nested_leases.free)
    return AppSpec(app, "", [], url, free_leases=nested_leases.free)

"""Works out how a new process can import an app that this one has in memory."""

import sys

from fleet.client.backend import Backend
from fleet.executor.child_process import AppSpec
from fleet.inline import nested_leases
from fleet.model.definitions import App


def app_spec_of(backend: Backend) -> AppSpec:
    """Children import the app only if importing modules declared all of it. Otherwise they are forks.

    Importing a script would run it again, and an import does not repeat what a function has declared.
    """
    app, url = App(backend), backend.url_for_child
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

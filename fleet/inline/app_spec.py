"""Works out how a new process can import an app that this one has in memory."""

import sys

from fleet.client.backend import Backend
from fleet.executor.child_process import AppSpec
from fleet.inline import nested_leases
from fleet.model.definitions import App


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

"""Works out how a new process can import an app that this one has in memory."""

import sys
from typing import TYPE_CHECKING

from fleet.runtime.process import Origin

if TYPE_CHECKING:
    from fleet.client.app import Fleet


def origin_of(app: "Fleet") -> Origin:
    """Importing a script would run it again, and what a function declared is not there after an import."""
    url = app.backend.address.url
    modules = list(app.declared_in)
    if None not in modules:
        for module in filter(None, modules):
            for name, value in vars(sys.modules[module]).items():
                if value is app:
                    return Origin(app, f"{module}:{name}", [each for each in modules if each], url)
    return Origin(app, "", [], url)


def importing_module() -> str | None:
    """The module whose import is running this code, if a new process could import it too."""
    frame = sys._getframe()
    while frame.f_code.co_name != "<module>" and frame.f_back:
        frame = frame.f_back
    name = frame.f_globals.get("__name__")
    spec = getattr(sys.modules.get(name or ""), "__spec__", None)
    importable = frame.f_code.co_name == "<module>" and name != "__main__" and spec and spec.has_location
    return name if importable else None

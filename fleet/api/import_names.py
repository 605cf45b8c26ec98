"""Works out how another process can import a declaration: for a worker's children, and for pickled tasks."""

import importlib
import pickle
import pkgutil
import sys
from collections.abc import Callable
from typing import Any

from fleet.model.definitions import App, Registry, TaskDef


def note_declaration(registry: Registry) -> None:
    """Records which module is declaring something, so that a child can import it too."""
    registry.declared_in.setdefault(_importing_module())


def _importing_module() -> str | None:
    """The module whose import is running this code, if a new process could import it too."""
    frame = sys._getframe()
    while frame.f_code.co_name != "<module>" and frame.f_back:
        frame = frame.f_back
    name = frame.f_globals.get("__name__", "__main__")
    return name if frame.f_code.co_name == "<module>" and _is_importable(name) else None


def _is_importable(name: str) -> bool:
    """False for a script, and for a module that was loaded from a path."""
    top = name.partition(".")[0]
    loaded = getattr(sys.modules.get(top), "__spec__", None)
    found = (finder.find_spec(top, None) for finder in sys.meta_path if hasattr(finder, "find_spec"))
    spec = next(filter(None, found), None) if loaded and top != "__main__" else None
    return bool(spec and loaded and spec.origin == loaded.origin and name in sys.modules)


def pickle_by_name(declared: object, task: TaskDef, *, through_app: bool) -> tuple[Any, ...]:
    """Pickles a task as Python does a function: as the name by which another process can import it.

    `declared` is what the declaration returned. If no module has a name for that, `through_app` allows it to be found
    as one of its app's tasks.
    """
    declaring = [module for module in task.registry.declared_in if module]
    modules = [getattr(task.function, "__module__", ""), *declaring, "__main__"]

    def is_app(value: object) -> bool:
        # isinstance would evaluate a lazy proxy.
        return issubclass(type(value), App) and vars(value).get("registry") is task.registry

    if name := _global_name(lambda value: value is declared, modules):
        return pkgutil.resolve_name, (name,)
    if through_app and (name := _global_name(is_app, modules)):
        return _task_of, (name, declaring, task.profile, task.name)
    raise pickle.PicklingError(
        f"task {task.name!r} cannot be pickled; assign it to a name at the top level of a module"
    )


def _global_name(matches: Callable[[object], bool], modules: list[str]) -> str | None:
    for module in modules:
        for name, value in list(getattr(sys.modules.get(module), "__dict__", {}).items()):
            if matches(value):
                return f"{module}:{name}"
    return None


def _task_of(app: str, modules: list[str], profile: str, task: str) -> Any:
    for module in modules:
        importlib.import_module(module)
    return pkgutil.resolve_name(app).profiles[profile].tasks[task]

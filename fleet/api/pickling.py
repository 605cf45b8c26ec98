"""Pickles a task as Python does a function: as the name by which another process can import it."""

import importlib
import pickle
import pkgutil
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fleet.api.task import Task


def by_name(public: object, task: "Task[..., Any]") -> tuple[Any, ...]:
    """`public` is what the declaration returned: the task, or the window task around it."""
    app = task.profile.app
    declaring = [module for module in app.declared_in if module]
    modules = [getattr(task.function, "__module__", ""), *declaring, "__main__"]
    if name := _global_name(public, modules):
        return pkgutil.resolve_name, (name,)
    if public is task and (name := _global_name(app, modules)):
        return _task_of, (name, declaring, task.profile.name, task.name)
    raise pickle.PicklingError(
        f"task {task.name!r} cannot be pickled; assign it to a name at the top level of a module"
    )


def _global_name(value: object, modules: list[str]) -> str | None:
    for module in modules:
        for name, other in list(getattr(sys.modules.get(module), "__dict__", {}).items()):
            if other is value:
                return f"{module}:{name}"
    return None


def _task_of(app: str, modules: list[str], profile: str, task: str) -> Any:
    for module in modules:
        importlib.import_module(module)
    return pkgutil.resolve_name(app).profiles[profile].tasks[task]

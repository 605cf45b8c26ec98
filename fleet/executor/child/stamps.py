"""Stamps of the code that this child has loaded; see runtime/versions.py."""

import contextlib
import dis
import functools
import os
import sys
import zlib
from collections.abc import Callable, Iterator
from importlib.machinery import SourceFileLoader
from itertools import islice
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from fleet.executor.code_versions import Code, Stamp, Stamps, Tasks, describe
from fleet.model.definitions import Registry

_NOT_THE_APP = {*sys.stdlib_module_names, "fleet"}
# The most values that count towards the stamp of one global.
_MOST_VALUES = 2000


class LoadedCode:
    """Make it before the app is imported. A file is stamped as it is loaded, since it may change a moment later."""

    def __init__(self) -> None:
        self._stamps: Stamps = {}
        self._tasks: Tasks = {}
        self._forked = False
        self._paths: set[str] = set()
        self._real_folder = functools.cache(os.path.realpath)
        self._send: Callable[[Code], None] | None = None
        get_code = SourceFileLoader.get_code

        def stamping(loader: SourceFileLoader, fullname: str) -> CodeType | None:
            if loader.path not in self._paths and fullname.partition(".")[0] not in _NOT_THE_APP:
                with contextlib.suppress(OSError):
                    self._stamp(fullname, loader.path, loader.get_data(loader.path))
            return get_code(loader, fullname)

        SourceFileLoader.get_code = stamping  # type: ignore[method-assign, assignment]

    def _stamp(self, module: str, path: str, source: bytes) -> None:
        """The app's modules go by name, and their folders count, so that a deploy to another folder is a change.

        What hooks and jobs load goes by path, as each may have its own module of one name.
        """
        key = path if self._tasks or module in self._stamps else module
        folder = os.fsencode(self._real_folder(os.path.dirname(path)))
        stamp = self._stamps[key] = Stamp(zlib.crc32(source, zlib.crc32(folder)), path, os.stat(path).st_ctime)
        self._paths.add(path)
        if self._send:
            self._send(Code({key: stamp}))

    def note_app(self, registry: Registry, *, forked: bool) -> None:
        """Call it before the hooks run: they differ from profile to profile."""
        for name, profile in registry.profiles.items():
            self._tasks[name] = {task.name: describe(task) for task in profile.tasks.values()}
        self._forked = forked
        if forked:
            self._stamps |= _Memory(registry).stamps

    def report(self, send: Callable[[Code], None]) -> None:
        """Sends what has been loaded so far, and then each module that is imported later."""
        self._send = send
        send(Code(dict(self._stamps), self._tasks, self._forked))


class _Memory:
    """A fork loads no files. Its code is the app's functions, and the globals that those use.

    Hashes and ids can serve as stamps, as they are the same in all forks of one process.
    """

    def __init__(self, registry: Registry) -> None:
        self._unseen: dict[str, object] = {"on_child_start": registry.child_starts}
        self._modules = {"__main__"}
        for name, profile in registry.profiles.items():
            self._unseen[f"on_child_start of profile {name}"] = profile.child_starts
            for task in profile.tasks.values():
                self._unseen[f"task {task.name} of profile {name}"] = task.function
                self._modules |= set() if task.tool else {getattr(task.function, "__module__", "")}
        self.stamps: Stamps = {}
        while self._unseen:
            name, value = self._unseen.popitem()
            if name not in self.stamps:
                hashes = tuple(islice(self._hashes(value), _MOST_VALUES))
                self.stamps[name] = Stamp(hash(frozenset(each for each in hashes if type(each) is CodeType)))
                self.stamps[f"the value of {name}"] = Stamp(hash(hashes), is_data=True)

    def _hashes(self, value: object) -> Iterator[int | CodeType]:
        values, seen = [value], set()
        for each in values:
            if id(each) not in seen:
                seen.add(id(each))
                if len(values) < _MOST_VALUES:
                    values += islice(self._parts(each), _MOST_VALUES)
            if type(each) is CodeType:
                yield each
            elif type(each) in (str, bytes, int, float, bool):
                yield hash(each)
            else:
                yield len(values) if type(each) in (list, tuple, set, frozenset, dict) else id(each)

    def _parts(self, value: Any) -> Iterator[object]:
        # Not isinstance, which would wake a lazy proxy.
        kind = type(value)
        if kind in (list, tuple, set, frozenset):
            yield from value
        elif kind is dict:
            yield from (part for item in value.items() for part in item)
        elif kind is FunctionType:
            yield from (value.__code__, value.__defaults__, value.__kwdefaults__)
            for cell in value.__closure__ or ():
                with contextlib.suppress(ValueError):  # it is empty
                    yield cell.cell_contents
            if (module := value.__globals__.get("__name__")) in self._modules:
                self._unseen |= {f"{module}.{name}": value.__globals__.get(name) for name in _globals(value.__code__)}
        elif kind is functools.partial:
            yield from (value.func, value.args, value.keywords)
        elif kind in (MethodType, staticmethod, classmethod):
            yield value.__func__
        elif kind is ModuleType:  # it may have been reloaded
            yield from (each.__code__ for each in vars(value).values() if type(each) is FunctionType)
        elif issubclass(kind, type) and value.__module__ in self._modules:
            yield from (*value.__bases__, *vars(value).values())
        elif kind.__module__ in self._modules:
            yield kind
            with contextlib.suppress(AttributeError):
                yield object.__getattribute__(value, "__dict__")


def _globals(code: CodeType) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from _globals(constant)

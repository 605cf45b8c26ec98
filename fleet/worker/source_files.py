"""The files that `--reload` follows, and which of them an edit has changed."""

import contextlib
import importlib.metadata
import json
import os
import re
import site
import sys
import zlib
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatch
from pathlib import Path
from urllib.parse import unquote, urlsplit

_MODULE = re.compile(r"(?!flycheck_)[\w-]+\.py")
_SKIPPED_FOLDERS = ("__pycache__", "node_modules", "site-packages", "dist-packages")
# A folder that has one of these is a virtual environment or a cache, whatever its name.
_MARKERS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")


def source_folders(spec: str) -> list[Path]:
    """The current folder, and the others that the app can import from, but for installed packages and Fleet."""
    module = spec.partition(":")[0].strip()
    beside_app = [Path(module).parent] if os.sep in module else []
    installed = [Path(each).resolve() for each in (os.path.dirname(os.__file__), *site.getsitepackages())]
    scripts = Path(sys.executable).parent.resolve()
    others = [
        folder
        for folder in (Path(each).resolve() for each in (*sys.path, *_editable_projects()))
        if folder != scripts
        and not (folder / "_fleet_start.py").exists()
        and folder.name not in _SKIPPED_FOLDERS
        and not any(map(folder.is_relative_to, installed))
    ]
    folders = [folder.resolve() for folder in (Path.cwd(), *beside_app, *others) if folder.is_dir()]
    return list(dict.fromkeys(folders))


def _editable_projects() -> Iterator[str]:
    for distribution in importlib.metadata.distributions():
        origin = json.loads(distribution.read_text("direct_url.json") or "{}")
        if origin.get("dir_info", {}).get("editable"):
            yield unquote(urlsplit(origin["url"]).path)


class SourceFiles:
    """Goes by the files' contents, so it does not matter by which steps an editor saves one."""

    def __init__(self, folders: Sequence[Path], include: Sequence[str], exclude: Sequence[str]) -> None:
        self.folders = folders
        self._include = include
        self._exclude = exclude
        self._checksums: dict[Path, int] = {}

    def read_all(self) -> None:
        self.changed(self.folders)

    def changed(self, paths: Iterable[Path]) -> set[Path]:
        """The source files at or under these paths that are new, gone or different since they were last read."""
        changed = set()
        for path in paths:
            # A folder that is moved gives one event, and none for its files.
            inside = os.path.join(path, "")
            known = [] if path.is_file() else [file for file in self._checksums if str(file).startswith(inside)]
            before = {file: self._checksums.pop(file) for file in (path, *known) if file in self._checksums}
            now = {}
            for file in self.at(path):
                with contextlib.suppress(OSError):
                    now[file] = zlib.crc32(file.read_bytes())
            self._checksums |= now
            changed |= {file for file, _ in before.items() ^ now.items()}
        return changed

    def is_followed(self, path: Path) -> bool:
        """False for a path in a folder that is skipped."""
        return any(
            not any(self._skips(each) for each in path.parents if folder in each.parents)
            for folder in self.folders
            if path.is_relative_to(folder)
        )

    def at(self, path: Path) -> Iterator[Path]:
        """The source files at or under a path that is followed."""
        if path.is_file():
            yield from filter(self._is_source, [path])
        elif path in self.folders or not self._skips(path):
            for folder, folders, names in os.walk(path):
                folders[:] = [name for name in folders if not self._skips(Path(folder, name))]
                yield from filter(self._is_source, (Path(folder, name) for name in names))

    def _is_source(self, file: Path) -> bool:
        # Editors keep their locks and drafts under names such as .#tasks.py.
        is_module = _MODULE.fullmatch(file.name)
        return bool(is_module or _matches(file, self._include)) and not _matches(file, self._exclude) and file.is_file()

    def _skips(self, folder: Path) -> bool:
        if folder.name.startswith(".") or folder.name in _SKIPPED_FOLDERS or _matches(folder, self._exclude):
            return True
        return any(os.path.exists(folder / marker) for marker in _MARKERS)


def _matches(path: Path, patterns: Sequence[str]) -> bool:
    return any(fnmatch(path.name, pattern) or fnmatch(str(path), os.path.abspath(pattern)) for pattern in patterns)

"""Loads the scripts in lua/, each with the modules that it requires written in."""

import hashlib
import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel has the scripts inside the package, and a checkout beside it.
LUA = _PACKAGE / "lua" if (_PACKAGE / "lua").is_dir() else _PACKAGE.parent / "lua"

_REQUIRE = re.compile(r'require\("lib\.(\w+)"\)')


class Script(NamedTuple):
    source: bytes
    sha: bytes


def _read(name: str) -> str:
    return (LUA / f"{name}.lua").read_text(encoding="utf-8")


@cache
def load(name: str, set_clock: bool = False) -> Script:
    modules: dict[str, str] = {}
    main = _read(name)
    unread = [main]
    while unread:
        for module in _REQUIRE.findall(unread.pop()):
            if module not in modules:
                modules[module] = _read("lib/set_clock" if set_clock and module == "clock" else f"lib/{module}")
                unread.append(modules[module])
    loaders = [f'loaders["lib.{module}"] = function()\n{body}end\n' for module, body in modules.items()]
    source = "".join([_read("lib/require"), *loaders, main]).encode()
    return Script(source, hashlib.sha1(source, usedforsecurity=False).hexdigest().encode())


@cache
def key_names() -> tuple[str, ...]:
    return tuple(re.findall(r"(\w+) = KEYS\[\d+\]", _read("lib/keys")))

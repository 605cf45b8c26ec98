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
    """Redis has no `require`, so each module becomes a local that is defined before its first user."""
    modules: dict[str, str] = {}

    def resolve(match: re.Match[str]) -> str:
        module = "set_clock" if set_clock and match[1] == "clock" else match[1]
        if module not in modules:
            body = _REQUIRE.sub(resolve, _read(f"lib/{module}"))
            modules[module] = f"local lib_{module} = (function()\n{body}end)()\n"
        return f"lib_{module}"

    main = _REQUIRE.sub(resolve, _read(name))
    source = "".join([*modules.values(), main]).encode()
    return Script(source, hashlib.sha1(source, usedforsecurity=False).hexdigest().encode())


@cache
def key_names() -> tuple[str, ...]:
    return tuple(re.findall(r"(\w+) = KEYS\[\d+\]", _read("lib/keys")))

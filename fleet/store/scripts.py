"""Loads the scripts in lua/, each with the modules that it requires written in."""

import hashlib
import re
from collections import Counter
from functools import cache
from pathlib import Path
from typing import NamedTuple

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel has the scripts inside the package, and a checkout beside it.
LUA = _PACKAGE / "lua" if (_PACKAGE / "lua").is_dir() else _PACKAGE.parent / "lua"

_REQUIRE = re.compile(r'require\("lib\.(\w+)"\)')
_KEY = re.compile(r"(?<![\w.])keys\.([a-z_]+)")
_COMMENT = re.compile(r"^ *--.*", re.MULTILINE)
_FUNCTION = re.compile(r"^function (\w+)\.(\w+)\(.*?^end$", re.MULTILINE | re.DOTALL)
_TABLE = re.compile(r"^local (\w+) = \{", re.MULTILINE)
_PRELUDE = """local loaded, require = {{ {unloaded} }}, nil
local function run_module(name)
if false then
{branches}end
end
require = function(name)
  loaded[name] = loaded[name] or run_module(name)
  return loaded[name]
end
"""


class Script(NamedTuple):
    source: bytes
    sha: bytes
    keys: tuple[str, ...]


def _read(name: str) -> str:
    return (LUA / f"{name}.lua").read_text(encoding="utf-8").replace('local keys = require("lib.keys")\n', "")


@cache
def load(name: str, set_clock: bool = False) -> Script:
    """Redis has no `require`, so each script gets one. A module runs on first use.

    A script builds all its tables and closures anew on every call. So the modules are branches of one
    function, what it never names is left out, and key names are written out as KEYS[n]. Each key costs
    time too, so a script is given only those that it could touch.
    """
    modules: dict[str, str] = {}
    unread = [main := _read(name)]
    while unread:
        for module in _REQUIRE.findall(unread.pop()):
            if module not in modules:
                modules[module] = _read(f"lib/{'set_clock' if set_clock and module == 'clock' else module}")
                unread.append(modules[module])
    source = _PRELUDE.format(
        unloaded=", ".join(f'["lib.{module}"] = false' for module in modules),
        branches="".join(f'elseif name == "lib.{module}" then\n{body}' for module, body in modules.items()),
    )
    source = _presized(_without_unused(_COMMENT.sub("", source + main)))
    keys = tuple(sorted(set(_KEY.findall(source)), key=list(key_types()).index))
    encoded = _KEY.sub(lambda match: f"KEYS[{keys.index(match[1]) + 1}]", source).encode()
    return Script(encoded, hashlib.sha1(encoded, usedforsecurity=False).hexdigest().encode(), keys)


def _without_unused(source: str) -> str:
    mentions = Counter(re.findall(r"\.(\w+)", source))
    shorter = _FUNCTION.sub(lambda match: match[0] if mentions[match[2]] > 1 else "", source)
    return source if shorter == source else _without_unused(shorter)


def _presized(source: str) -> str:
    """A module's table that starts with a place for each function does not have to grow."""
    places: dict[str, str] = {}
    for module, function in _FUNCTION.findall(source):
        places[module] = f"{places.get(module, '')}{function} = false, "
    return _TABLE.sub(lambda match: match[0] + " " + places.get(match[1], ""), source)


@cache
def key_types() -> dict[str, str]:
    return dict(re.findall(r'(\w+) = "(\w+)"', _read("lib/keys")))

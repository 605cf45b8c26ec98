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
_MEMBER = re.compile(r'\b(\w+)(?:"\))?\.(?=(\w+))')
_KEY = re.compile(r"(?<![\w.])keys\.([a-z_]+)")
_CALL = re.compile(r'redis\.call\("([A-Z]+)"')
_COMMENT = re.compile(r"^ *--.*", re.MULTILINE)
_FUNCTION = re.compile(r"^function (\w+)\.(\w+)\(.*?^end$", re.MULTILINE | re.DOTALL)
_TABLE = re.compile(r"^local (\w+) = \{", re.MULTILINE)
_BEFORE_MODULES = """local loaded, require = {{ {unloaded} }}, nil
local function run_module(name)
if false then
"""
_AFTER_MODULES = """end
end
require = function(name)
  loaded[name] = loaded[name] or run_module(name)
  return loaded[name]
end
"""


# Pairs of a module's name and the name of the module that takes its place.
Replacements = tuple[tuple[str, str], ...]


class Script(NamedTuple):
    source: bytes
    sha: bytes
    keys: tuple[str, ...]
    # Each file that it was made of, after the number of lines that come before that file.
    files: tuple[tuple[int, str], ...]

    def locate(self, line: int) -> str:
        """Where a line of `source` was written."""
        before, file = max((each for each in self.files if each[0] < line), default=(0, self.files[-1][1]))
        return f"lua/{file}.lua, line {line - before}"


def _read(name: str) -> str:
    text = (LUA / f"{name}.lua").read_text(encoding="utf-8")
    return _COMMENT.sub("", text).replace('local keys = require("lib.keys")\n', "\n")


@cache
def load(name: str, replacements: Replacements = ()) -> Script:
    """Redis has no `require`, so each script gets one. A module runs on first use.

    A script builds all its tables and closures anew on every call. So the modules are branches of one
    function, what it cannot reach is left out, and key names are written out as KEYS[n]. Each key costs
    time too, so a script is given only those that it could touch. No line moves within its file, so that
    an error can be traced.
    """
    main = _read(name)
    modules = _needed_by(main, dict(replacements))
    source = _BEFORE_MODULES.format(unloaded=", ".join(f'["lib.{module}"] = false' for module in modules))
    files = []
    for module, (file, body) in modules.items():
        source += f'elseif name == "lib.{module}" then\n'
        files.append((source.count("\n"), file))
        source += body
    source += _AFTER_MODULES
    files.append((source.count("\n"), name))
    source = _presized(source + main)
    keys = tuple(sorted(set(_KEY.findall(source)), key=list(key_types()).index))
    encoded = _KEY.sub(lambda match: f"KEYS[{keys.index(match[1]) + 1}]", source).encode()
    return Script(encoded, hashlib.sha1(encoded, usedforsecurity=False).hexdigest().encode(), keys, tuple(files))


def _needed_by(main: str, replacements: dict[str, str]) -> dict[str, tuple[str, str]]:
    """The file and text of each module that a script can reach, less the functions that it cannot.

    It goes by names, so a module must always be called by its own: `queue.add`, or `require("lib.queue").add`.
    """
    modules: dict[str, tuple[str, str]] = {}
    unreached: dict[tuple[str, str], str] = {}
    named: set[tuple[str, str]] = set()
    unread = [main]
    while unread:
        text = unread.pop()
        named.update(_MEMBER.findall(text))
        for module in _REQUIRE.findall(text):
            if module not in modules:
                file = f"lib/{replacements.get(module, module)}"
                modules[module] = file, (body := _read(file))
                unreached |= {(match[1], match[2]): match[0] for match in _FUNCTION.finditer(body)}
                unread.append(_FUNCTION.sub("", body))
        unread += [unreached.pop(function) for function in sorted(named & unreached.keys())]

    def unless_unreached(match: re.Match[str]) -> str:
        return "\n" * match[0].count("\n") if (match[1], match[2]) in unreached else match[0]

    return {module: (file, _FUNCTION.sub(unless_unreached, text)) for module, (file, text) in modules.items()}


def _presized(source: str) -> str:
    """A module's table that starts with a place for each function does not have to grow."""
    places: dict[str, str] = {}
    for module, function in _FUNCTION.findall(source):
        places[module] = f"{places.get(module, '')}{function} = false, "
    return _TABLE.sub(lambda match: match[0] + " " + places.get(match[1], ""), source)


@cache
def commands() -> list[str]:
    """The Redis commands that a script cannot do without."""
    sources = (path.read_text(encoding="utf-8") for path in LUA.rglob("*.lua"))
    return sorted({name for source in sources for name in _CALL.findall(source)} - {"SPUBLISH"})


@cache
def key_types() -> dict[str, str]:
    return dict(re.findall(r'(\w+) = "(\w+)"', _read("lib/keys")))

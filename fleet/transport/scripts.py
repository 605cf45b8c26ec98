"""Puts each script in lua/ together with the modules that it requires. lua/README.md describes what that offers."""

import hashlib
import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel has the scripts inside the package, and a checkout beside it.
LUA = _PACKAGE / "lua" if (_PACKAGE / "lua").is_dir() else _PACKAGE.parent / "lua"

_COMMENT = re.compile(r"^ *--.*", re.MULTILINE)
_REQUIRE = re.compile(r'^local (\w+) = require\("([\w.]+)"\)$', re.MULTILINE)
_FUNCTION = re.compile(r"^(?:local )?function ([\w.]+)\(.*?^end$", re.MULTILINE | re.DOTALL)
# A name, or a name and one field of it. Strings are matched only so as to be passed over.
_NAME = re.compile(r'"[^"\n]*"|(?<![\w.])([a-z_]+)(?:\.(\w+))?')
_CALL = re.compile(r'redis\.call\("([A-Z]+)"')
_BEFORE_MODULES = "local modules\nlocal function run(number)\n"
_AFTER_MODULES = """end
modules = setmetatable({{ {places}}}, {{ __index = function(_, number)
  modules[number] = run(number)
  return modules[number]
end }})
"""

# Pairs of a module's name and the file that takes its place, as a path from `LUA`.
Replacements = tuple[tuple[str, str], ...]


class Script(NamedTuple):
    source: bytes
    sha: bytes
    # The names that it uses for each of these, in the order of the call or of the reply.
    keys: tuple[str, ...]
    args: tuple[str, ...]
    lists: tuple[str, ...]
    reply: tuple[str, ...]
    # Each file that it was made of, after the number of lines that come before that file.
    files: tuple[tuple[int, str], ...]

    def locate(self, line: int) -> str:
        """Where a line of `source` was written."""
        before, file = max((each for each in self.files if each[0] < line), default=(0, self.files[-1][1]))
        return f"lua/{file}, line {line - before}"


class _File:
    """A script or a module. No line moves within it, so that an error can be traced."""

    def __init__(self, path: str) -> None:
        self.path = path
        text = _COMMENT.sub("", (LUA / path).read_text(encoding="utf-8"))
        self.requires: dict[str, str] = dict(_REQUIRE.findall(text))
        self.text = _REQUIRE.sub("", text)
        # The names that each function uses. Those that are used outside any function are under "".
        self.uses = {match[1]: set(_NAME.findall(match[0])) for match in _FUNCTION.finditer(self.text)}
        self.uses[""] = set(_NAME.findall(_FUNCTION.sub("", self.text)))

    def with_only(self, functions: set[str], module: str) -> str:
        text = _FUNCTION.sub(
            lambda match: match[0] if match[1] in functions else "\n" * match[0].count("\n"), self.text
        )
        # A module's table that starts with a place for each function does not have to grow.
        places = "".join(f" {name.partition('.')[2]} = false," for name in sorted(functions) if "." in name)
        return text.replace(f"local {module} = {{", f"local {module} = {{{places}", 1)


_read = cache(_File)


@cache
def _scripts() -> dict[str, str]:
    return {path.stem: str(path.relative_to(LUA)) for path in LUA.glob("*/*.lua") if path.parent.name != "core"}


def _reachable(main: _File, replacements: dict[str, str]) -> dict[str, tuple[_File, set[str]]]:
    """The modules that a script can reach by name, each with the functions in it that can be. The script's is ""."""
    reached: dict[str, tuple[_File, set[str]]] = {"": (main, set())}
    unread = [("", "")]
    while unread:
        module, function = unread.pop()
        file, functions = reached[module]
        if function in functions or function not in file.uses:
            continue
        functions.add(function)
        for name, field in file.uses[function]:
            if field and name in file.requires:
                if name not in reached:
                    reached[name] = _read(replacements.get(name, file.requires[name].replace(".", "/") + ".lua")), set()
                unread += [(name, ""), (name, f"{name}.{field}")]
            elif name:
                unread += [(module, name), (module, f"{name}.{field}")]
    return reached


@cache
def load(name: str, replacements: Replacements = ()) -> Script:
    """A script builds all its tables and closures anew on every call, and each key that it declares costs time too.

    So a module runs only on first use, what the script cannot reach is left out, and names become positions.
    """
    reached = _reachable(_read(_scripts()[name]), dict(replacements))
    modules = sorted(reached.keys() - {""})
    used = {use for file, functions in reached.values() for function in functions for use in file.uses[function]}
    keys, args, lists, reply = (
        tuple(sorted(field for each, field in used if each == kind and field))
        for kind in ("keys", "args", "lists", "reply")
    )
    assert set(keys) <= _all_keys(), f"script {name} names a key that no keys.lua has"
    places = {f"keys.{key}": f"KEYS[{number}]" for number, key in enumerate(keys, 1)}
    places |= {f"args.{arg}": f"ARGV[{number}]" for number, arg in enumerate(args, 1)}
    places |= {f"reply.{field}": f"reply[{number}]" for number, field in enumerate(reply, 1)}
    for before, column in enumerate(lists):
        places[f"lists.{column}"] = (
            f"{{ unpack(ARGV, {len(args) + 1} + {before} * rows, {len(args)} + {before + 1} * rows) }}"
        )

    def numbered(module: str) -> str:
        file, functions = reached[module]

        def place(match: re.Match[str]) -> str:
            if match[2] and match[1] in file.requires:
                return f"modules[{modules.index(match[1]) + 1}].{match[2]}"
            return places.get(match[0], match[0])

        return _NAME.sub(place, file.with_only(functions, module))

    source = f"local reply, rows = {{ {'false, ' * len(reply)}}}, (#ARGV - {len(args)}) / {len(lists) or 1}\n"
    source += _BEFORE_MODULES
    files = []
    for number, module in enumerate(modules, 1):
        source += f"if number == {number} then\n"
        files.append((source.count("\n"), reached[module][0].path))
        source += f"{numbered(module)}end\n"
    source += _AFTER_MODULES.format(places="nil, " * len(modules))
    files.append((source.count("\n"), reached[""][0].path))
    encoded = (source + numbered("")).encode()
    sha = hashlib.sha1(encoded, usedforsecurity=False).hexdigest().encode()
    return Script(encoded, sha, keys, args, lists, reply, tuple(files))


@cache
def commands() -> list[str]:
    """The Redis commands that a script cannot do without."""
    sources = (path.read_text(encoding="utf-8") for path in LUA.rglob("*.lua"))
    return sorted({name for source in sources for name in _CALL.findall(source)} - {"SPUBLISH"})


@cache
def key_types(folder: str = "core") -> dict[str, str]:
    return dict(re.findall(r'(\w+) = "(\w+)"', _read(f"{folder}/keys.lua").text))


def _all_keys() -> set[str]:
    return {*key_types(), *key_types("migrations")}

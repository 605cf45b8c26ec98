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
_CONSTANT = re.compile(r"^local ([A-Z_]+) = ([\d.]+)$", re.MULTILINE)
_FUNCTION = re.compile(r"^(?:local )?function ([\w.]+)(\(.*?^end)$", re.MULTILINE | re.DOTALL)
# A name that is not being assigned to, or a name and one field of it. Strings are matched only to be passed over.
_NAME = re.compile(r'"[^"\n]*"|(?<![\w.])([A-Za-z_]\w*)(?:\.(\w+)|\b(?! =[^=]))')
_CALL = re.compile(r'redis\.call\("([A-Z]+)"')

# Every function, and every module that has data, has a place in `linked`. An empty place runs its module.
_LINKED = """local reply, LIST_LENGTH = {{ {reply}}}, (#ARGV - {args}) / {lists}
local linked = {{ {places}}}
setmetatable(linked, {{ __index = function(_, place)
"""
_GROUP = 6
_AFTER_MODULES = "end end\nreturn rawget(linked, place) end })\n"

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
        self.constants: dict[str, str] = dict(_CONSTANT.findall(text))
        self.text = _CONSTANT.sub("", _REQUIRE.sub("", text))
        # The names that each function uses. Those that are used outside any function are under "".
        self.uses = {match[1]: set(_NAME.findall(match[2])) for match in _FUNCTION.finditer(self.text)}
        self.uses[""] = set(_NAME.findall(_FUNCTION.sub("", self.text)))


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


def _link(module: str, file: _File, own: dict[str, str], shared: dict[str, str]) -> str:
    """The file's text with its names replaced, and without the functions that have no place in `own` or `shared`."""

    def define(match: re.Match[str]) -> str:
        is_used = match[1] in own or match[1] in shared
        return (
            f"{own.get(match[1]) or shared[match[1]]} = function{match[2]}" if is_used else "\n" * match[0].count("\n")
        )

    def replace(match: re.Match[str]) -> str:
        if match[2] and match[1] in file.requires and match[0] not in shared:
            return f"{shared[match[1]]}.{match[2]}"
        return (shared if match[2] else own).get(match[0], match[0])

    text = _NAME.sub(replace, _FUNCTION.sub(define, file.text))
    if f"local {module} = {{}}" in text:
        return text.replace(f"local {module} = {{}}", "").replace(f"\nreturn {module}\n", "\n\n")
    return text.replace("\nreturn ", f"\n{shared[module]} = ") if module else text


@cache
def load(name: str, replacements: Replacements = ()) -> Script:
    """A script builds all its tables and closures anew on every call, and each key that it declares costs time too.

    So a module runs only on first use, what the script cannot reach is left out, and names become positions.
    """
    reached = _reachable(_read(_scripts()[name]), dict(replacements))
    used = {use for file, functions in reached.values() for function in functions for use in file.uses[function]}
    keys, args, lists, reply = (
        tuple(sorted(field for each, field in used if each == kind and field))
        for kind in ("keys", "args", "lists", "reply")
    )
    assert set(keys) <= _all_keys(), f"script {name} names a key that no keys.lua has"
    shared = {f"keys.{key}": f"KEYS[{number}]" for number, key in enumerate(keys, 1)}
    shared |= {f"args.{arg}": f"ARGV[{number}]" for number, arg in enumerate(args, 1)}
    shared |= {f"reply.{field}": f"reply[{number}]" for number, field in enumerate(reply, 1)}
    for number, column in enumerate(lists):
        start = f"{len(args)} + {number} * LIST_LENGTH"
        shared[f"lists.{column}"] = f"{{ unpack(ARGV, {start} + 1, {start} + LIST_LENGTH) }}"

    # The script itself comes last.
    modules, places, own, last_place = sorted(reached, reverse=True), 0, {}, {}
    for module in modules:
        file, functions = reached[module]
        own[module] = dict(file.constants)
        for function in sorted(functions):
            places += 1
            (own[module] if function and "." not in function else shared)[function or module] = f"linked[{places}]"
        last_place[module] = places

    source = _LINKED.format(
        reply="false, " * len(reply), args=len(args), lists=len(lists) or 1, places="nil, " * places
    )
    source, files = source + "if false then if false then\n", []
    for number, module in enumerate(modules):
        # A place is looked for among groups first, which takes fewer comparisons.
        if module and number % _GROUP == 0:
            last = modules[:-1][number : number + _GROUP][-1]
            source += f"end elseif place <= {last_place[last]} then if false then\n"
        source += f"elseif place <= {last_place[module]} then\n" if module else _AFTER_MODULES
        files.append((source.count("\n"), reached[module][0].path))
        source += _link(module, reached[module][0], own[module], shared)
    sha = hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest()
    return Script(source.encode(), sha.encode(), keys, args, lists, reply, tuple(files))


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

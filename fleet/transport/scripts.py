"""Puts each script in lua/ together with the modules that it requires. lua/README.md describes what that offers."""

import hashlib
import re
from functools import cache, cached_property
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
_NAME = re.compile(r'("[^"\n]*"|(?<![\w.])[A-Za-z_]\w*(?:\.\w+|\b(?! =[^=])))')
_CALL = re.compile(r'redis\.call\("([A-Z]+)"')

# Every function, and every module that has data, has a place in `linked`. An empty place runs its module.
_LINKED = """local reply, LIST_LENGTH = {{ {reply}}}, (#ARGV - {args}) / {lists}
local linked = {{ {places}}}
setmetatable(linked, {{ __index = function(_, place)
"""
_GROUP = 6
_GAP = "\0"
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


class _Code:
    """Lua that is split at its names. Every process links scripts as it starts, so no text is searched twice."""

    def __init__(self, text: str) -> None:
        self.text = text

    @cached_property
    def _pieces(self) -> list[str]:
        return _NAME.split(self.text)

    @cached_property
    def names(self) -> set[str]:
        return {name for name in set(self._pieces[1::2]) if name[0] != '"'}

    @cached_property
    def fields(self) -> list[tuple[str, str]]:
        """The two halves of each name that has a field."""
        return [name.partition(".")[::2] for name in self.names if "." in name]

    def renamed(self, new_names: dict[str, str]) -> str:
        pieces, names = self._pieces.copy(), self._pieces[1::2]
        pieces[1::2] = map(new_names.get, names, names)
        return "".join(pieces)


class _File:
    """A script or a module. No line moves within it, so that an error can be traced."""

    def __init__(self, path: str) -> None:
        self.path = path
        text = _COMMENT.sub("", (LUA / path).read_text(encoding="utf-8"))
        self.requires: dict[str, str] = dict(_REQUIRE.findall(text))
        self.constants: dict[str, str] = dict(_CONSTANT.findall(text))
        self.text = _CONSTANT.sub("", _REQUIRE.sub("", text))
        parts = _FUNCTION.split(self.text)
        # Each function's code, in order. All that is outside any function is under "", with a gap for each of them.
        self.code = {name: _Code(body) for name, body in zip(parts[1::3], parts[2::3], strict=True)}
        assert len(self.code) == len(parts) // 3, f"{path} defines a function twice"
        self.code[""] = _Code(_GAP.join(parts[::3]))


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
        if function in functions or function not in file.code:
            continue
        functions.add(function)
        unread += [(module, name) for name in file.code[function].names.intersection(file.code)]
        for name, field in file.code[function].fields:
            if name in file.requires:
                if name not in reached:
                    reached[name] = _read(replacements.get(name, file.requires[name].replace(".", "/") + ".lua")), set()
                unread += [(name, ""), (name, f"{name}.{field}")]
    return reached


def _link(module: str, file: _File, functions: set[str], own: dict[str, str], shared: dict[str, str]) -> str:
    """The file's text with its names replaced, and with only the functions that are given."""
    new_names = dict(own)
    for name, field in {each for function in functions for each in file.code[function].fields}:
        if (whole := f"{name}.{field}") in shared:
            new_names[whole] = shared[whole]
        elif name in file.requires:
            new_names[whole] = f"{shared[name]}.{field}"
    text, *after_each = file.code[""].renamed(new_names).split(_GAP)
    for (name, code), after in zip(file.code.items(), after_each, strict=False):
        if name in functions:
            text += f"{own.get(name) or shared[name]} = function{code.renamed(new_names)}{after}"
        else:
            text += "\n" * code.text.count("\n") + after
    if f"local {module} = {{}}" in text:
        return text.replace(f"local {module} = {{}}", "").replace(f"\nreturn {module}\n", "\n\n")
    return text.replace("\nreturn ", f"\n{shared[module]} = ") if module else text


@cache
def load(name: str, replacements: Replacements = ()) -> Script:
    """A script builds all its tables and closures anew on every call, and each key that it declares costs time too.

    So a module runs only on first use, what the script cannot reach is left out, and names become positions.
    """
    reached = _reachable(_read(_scripts()[name]), dict(replacements))
    used = {use for file, functions in reached.values() for each in functions for use in file.code[each].fields}
    keys, args, lists, reply = (
        tuple(sorted(field for each, field in used if each == kind)) for kind in ("keys", "args", "lists", "reply")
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
    source += "if false then if false then\n"
    files, lines, counted = [], 0, 0
    for number, module in enumerate(modules):
        # A place is looked for among groups first, which takes fewer comparisons.
        if module and number % _GROUP == 0:
            last = modules[:-1][number : number + _GROUP][-1]
            source += f"end elseif place <= {last_place[last]} then if false then\n"
        source += f"elseif place <= {last_place[module]} then\n" if module else _AFTER_MODULES
        lines, counted = lines + source.count("\n", counted), len(source)
        files.append((lines, reached[module][0].path))
        source += _link(module, *reached[module], own[module], shared)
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

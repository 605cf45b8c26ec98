"""The loader, which makes one script of a file and the modules that it requires."""

import re
import textwrap
from collections import Counter

import pytest
import redis

from fleet.store.keys import argument_words
from fleet.transport import scripts

NAMES = sorted(path.stem for path in scripts.LUA.glob("*/*.lua") if path.parent.name != "core")

FILES = {
    "core/keys.lua": 'return { state = "hash", jobs = "hash", queue = "zset" }',
    "migrations/keys.lua": "return {}",
    "lib/lib/counter.lua": """
        local clock = require("lib.lib.clock")

        local STEP = 2

        local counter = {
          start = 40,
        }

        local loads = redis.call("HINCRBY", keys.state, "loads", 1)

        local function twice(number)
          return number * STEP
        end

        function counter.next()
          return counter.start + twice(loads)
        end

        function counter.unused()
          return redis.call("ZCARD", keys.queue) + args.unused + clock.now
        end

        function counter.time()
          return clock.now
        end

        function counter.fail()
          -- This line is a comment.
          return nil + 1
        end

        return counter
    """,
    "lib/lib/clock.lua": "\nreturn { now = 1 }",
    "lib/lib/other_clock.lua": "\nreturn { now = 2 }",
    "lib/main.lua": """
        local counter = require("lib.lib.counter")

        if args.what == "count" then
          reply.number = counter.next() + counter.next()
        elseif args.what == "time" then
          reply.number = counter.time()
        elseif args.what == "fail" then
          counter.fail()
        end
        reply.text = "keys.jobs counter.next STEP " .. table.concat(lists.words) .. table.concat(lists.numbers)
        return reply
    """,
}


@pytest.fixture
def run(server, tmp_path, monkeypatch):
    """Calls main.lua of FILES."""
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(textwrap.dedent(text))
    monkeypatch.setattr(scripts, "LUA", tmp_path)
    # The real scripts stay in their caches.
    for cached in ("_read", "_scripts", "load", "key_types"):
        monkeypatch.setattr(scripts, cached, getattr(scripts, cached).__wrapped__)

    def call(what, replacements=(), words=(), numbers=()):
        script = scripts.load("main", replacements)
        arguments = argument_words(script, {"what": what, "words": words, "numbers": numbers})
        return dict(zip(script.reply, server.client.eval(script.source, 1, *script.keys, *arguments), strict=True))

    return call


def test_names_become_positions_and_strings_stay(run):
    reply = run("nothing", words=["a", "b"], numbers=["1", "2"])
    assert reply == {"number": None, "text": b"keys.jobs counter.next STEP ab12"}


def test_a_module_runs_once_and_only_if_it_is_used(run, server):
    run("nothing")
    assert not server.client.exists("state")
    assert (run("count")["number"], server.client.hget("state", "loads")) == (84, b"1")


def test_what_a_script_cannot_reach_adds_no_key_and_no_argument(run):
    script = scripts.load("main")
    assert (script.keys, script.args, script.lists) == (("state",), ("what",), ("numbers", "words"))
    assert b"ZCARD" not in script.source


def test_a_module_can_be_replaced(run):
    assert (run("time")["number"], run("time", (("clock", "lib/lib/other_clock.lua"),))["number"]) == (1, 2)


def test_an_error_is_traced_to_its_file_and_line(run):
    with pytest.raises(redis.ResponseError) as caught:
        run("fail")
    line = int(re.search(r"user_script:(\d+)", str(caught.value))[1])
    expected = textwrap.dedent(FILES["lib/lib/counter.lua"]).split("\n").index("  return nil + 1") + 1
    assert scripts.load("main").locate(line) == f"lua/lib/lib/counter.lua, line {expected}"


def test_a_key_that_is_not_listed_is_an_error(run, tmp_path):
    (tmp_path / "lib/typo.lua").write_text('return redis.call("ZCARD", keys.qeueu)')
    with pytest.raises(AssertionError, match="names a key"):
        scripts.load("typo")


def test_no_two_scripts_have_the_same_name():
    assert len(set(NAMES)) == len(NAMES)


def test_every_script_compiles_and_leaves_no_name_of_a_module(server):
    modules = "|".join({path.stem for path in scripts.LUA.glob("*/lib/*.lua")} | {"keys", "args", "lists", "reply"})
    for name in NAMES:
        script = scripts.load(name)
        assert server.client.script_load(script.source) == script.sha.decode()
        code = re.sub(r'"[^"\n]*"', "", script.source.decode())
        assert re.findall(rf"(?<![\w.])(?:{modules})\.\w+\(|\brequire\b|\b(?:keys|args|lists)\.\w+", code) == [], name


def test_each_scripts_header_names_its_arguments():
    for name in NAMES:
        script = scripts.load(name)
        # A header may refer to that of one of its modules.
        comments = "".join(
            re.findall(r"^--.*", "\n".join((scripts.LUA / file).read_text() for _, file in script.files), re.M)
        )
        assert [each for each in script.args + script.lists + script.reply if each not in comments] == [], name


def test_every_function_of_a_module_is_reached_by_some_script():
    sources = {path: path.read_text() for path in scripts.LUA.rglob("*.lua")}
    everything = "".join(sources.values())
    defined = re.findall(r"^function ([\w.]+)", everything, re.M)
    mentions = Counter(re.findall(r"\b(?=(\w+\.\w+))", everything))
    assert [name for name in defined if mentions[name] < 2] == []

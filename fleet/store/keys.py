"""The names of keys and channels, and the commands that call scripts on them. lua/README.md says what each holds."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from fleet.transport import scripts
from fleet.transport.plans import Command, Head, Plan, Word

# With this, scripts take the time from the key that `clock` names.
SET_CLOCK: scripts.Replacements = (("clock", "core/set_clock.lua"),)


def registry(namespace: str) -> bytes:
    return f"{namespace}:profiles".encode()


def schedule_names(namespace: str) -> bytes:
    return f"{namespace}:schedules".encode()


def clock(namespace: str) -> bytes:
    return f"{namespace}:clock".encode()


def argument_words(script: scripts.Script, arguments: Mapping[str, Any]) -> tuple[Word, ...]:
    """Puts a script's args and lists, given by name, in its order. The lists must be of one length."""
    assert len(arguments) == len(script.args) + len(script.lists), f"expected {script.args} and {script.lists}"
    # hiredis can crash the process if a signal handler raises while it converts an int.
    words = [b"%d" % each if isinstance(each, int) else each for each in map(arguments.__getitem__, script.args)]
    for name in script.lists:
        words += arguments[name]
    return tuple(words)


def call_on_keys(
    name: str,
    keys: Sequence[bytes],
    route: bytes,
    arguments: Mapping[str, Any],
    *,
    durable: bool = False,
    profile: str = "",
) -> Plan[dict[str, Any]]:
    """Calls a script that takes its keys by position, and returns the fields of its reply."""
    script = scripts.load(name)
    words = (b"EVALSHA", script.sha, b"%d" % len(keys), *keys, *argument_words(script, arguments))
    return dict(zip(script.reply, (yield Command(words, route, durable, script, profile)), strict=True))


class Keys:
    """One profile's keys and channels. They share a hash tag, and so a Cluster slot.

    `replacements` gives its scripts other Lua modules than the usual ones, such as a clock that a test sets.
    """

    def __init__(self, namespace: str, profile: str, replacements: scripts.Replacements = ()) -> None:
        self._replacements = replacements
        self.namespace = namespace
        self.profile = profile
        self._prefix = f"{namespace}:{{{profile}}}:"
        self._scripts: dict[str, tuple[scripts.Script, Head]] = {}
        self.state = self.named("state")
        self.wake = self.named("wake")
        # All databases of a server share their channels, and listeners of format 1 cannot read these messages. So this
        # must not have the name of their channel, which is "ended".
        self.endings = self.named("endings")

    def of(self, profile: str) -> "Keys":
        """Those of another profile in the same namespace."""
        return self if profile == self.profile else _keys(self.namespace, profile, self._replacements)

    def named(self, name: str) -> bytes:
        return (self._prefix + name).encode()

    def wake_token(self, domain: str, worker: str) -> bytes:
        return self.named(f"wake:{domain}/{worker}")

    def read(self, name: str, fields: Sequence[Word]) -> Plan[list[bytes | None]]:
        """Fields of one of the hashes, for a reader that acts on them.

        A primary that has been replaced still answers, with fields that are old or missing. So the replicas confirm.
        """
        if not fields:
            return []
        command = Command((b"HMGET", self.named(name), *fields), self.state, durable=True, profile=self.profile)
        return (yield command)  # type: ignore[no-any-return]

    def command(
        self, name: str, arguments: Mapping[str, Any], durable: bool = True, before: Sequence[tuple[Word, ...]] = ()
    ) -> Command:
        """The command that calls a script on these keys."""
        if name not in self._scripts:
            loaded = scripts.load(name, self._replacements)
            words = (b"EVALSHA", loaded.sha, b"%d" % len(loaded.keys), *map(self.named, loaded.keys))
            self._scripts[name] = loaded, Head(words, b"".join(b"$%d\r\n%b\r\n" % (len(word), word) for word in words))
        script, head = self._scripts[name]
        return Command(argument_words(script, arguments), self.state, durable, script, self.profile, head, before)


_keys = lru_cache(maxsize=1000)(Keys)

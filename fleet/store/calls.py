"""Builds the commands that call scripts."""

from collections.abc import Iterable, Sequence

from fleet.store.keys import Keys
from fleet.transport import scripts
from fleet.transport.plans import Command, Plan, Word


def _words(arguments: Iterable[Word | int]) -> list[Word]:
    # hiredis can crash the process if a signal handler raises while it converts an int.
    return [b"%d" % each if isinstance(each, int) else each for each in arguments]


def failover_seconds(keys: Keys) -> Plan[float]:
    """How long a failover may leave this profile without a primary, or 0 if nothing tells."""
    return (yield Command((b"",), keys.state, asks_failover=True))  # type: ignore[no-any-return]


def script(name: str, keys: Keys, *arguments: Word | int, bulk: Iterable[Word] = (), durable: bool = True) -> Command:
    loaded, head = keys.call(name)
    return Command((*_words(arguments), *bulk), keys.state, durable, loaded, keys.profile, head)


def script_on(name: str, keys: Sequence[bytes], route: bytes, *arguments: Word | int) -> Command:
    """For a script that is about no one profile."""
    loaded = scripts.load(name)
    return Command((b"EVALSHA", loaded.sha, *_words([len(keys), *keys, *arguments])), route, script=loaded)

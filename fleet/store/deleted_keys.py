"""Empties the keys of a profile that has been deleted. Whoever needs that done first does it."""

from fleet.store.keys import Keys, argument_words
from fleet.transport import scripts
from fleet.transport.plans import Command, Plan


def empty(keys: Keys) -> Plan[None]:
    script, types = scripts.load("delete_keys"), scripts.key_types()
    hashes = list(dict.fromkeys(["state", "blobs", *(name for name, kind in types.items() if kind == "hash")]))
    names = [*hashes, *(name for name in types if name not in hashes)]
    words = (b"EVALSHA", script.sha, b"%d" % len(names), *map(keys.named, names))
    command = Command(
        (*words, *argument_words(script, {"hashes": len(hashes)})), keys.state, True, script, keys.profile
    )
    while (yield command)[0]:
        pass

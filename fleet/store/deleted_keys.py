"""Empties the keys of a profile that has been deleted. Whoever needs that done first does it."""

from fleet.store.keys import Keys, call_on_keys
from fleet.transport import scripts
from fleet.transport.plans import Plan


def empty(keys: Keys) -> Plan[None]:
    types = scripts.key_types()
    hashes = list(dict.fromkeys(["state", "blobs", *(name for name, kind in types.items() if kind == "hash")]))
    all_keys = [keys.named(name) for name in (*hashes, *(name for name in types if name not in hashes))]
    arguments, has_more = {"hashes": len(hashes)}, True
    while has_more:
        reply = yield from call_on_keys(
            "delete_keys", all_keys, keys.state, arguments, durable=True, profile=keys.profile
        )
        has_more = reply["has_more"]

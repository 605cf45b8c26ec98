"""The invariants of lua/README.md, checked on what Redis holds."""

from fleet.store import scripts


def check_invariants(client):
    for state in client.scan_iter("*}:state"):
        prefix = state.removesuffix(b"state").decode()
        with client.pipeline() as read:
            for name in HASHES:
                read.hkeys(prefix + name)
            for name in SORTED_SETS:
                read.zrange(prefix + name, 0, -1)
            read.hgetall(state)
            read.smembers(prefix + "parked_tasks")
            *members, fields, parked_tasks = read.execute()
        _check(dict(zip(HASHES + SORTED_SETS, members, strict=True)), fields, parked_tasks)
        for key in client.scan_iter(prefix + "*"):
            assert key.decode().removeprefix(prefix) in scripts.key_names()
            assert client.ttl(key) == -1


HASHES = ("jobs", "history", "holders", "outcomes", "receipts")
SORTED_SETS = ("queue", "leases", "expiry", "dead", "parked", "parked_since", "receipt_times")


def _ids(entries):
    return [entry.split()[1] for entry in entries]


def _check(keys, state, parked_tasks):
    assert set(keys["leases"]) == set(keys["holders"])
    assert set(keys["receipts"]) == set(keys["receipt_times"])
    assert {member.split(b" ", 1)[1] for member in keys["parked"]} == set(keys["parked_since"])
    assert {member.split()[0] for member in keys["parked"]} == parked_tasks

    unfinished = _ids(keys["queue"]) + _ids(keys["parked_since"]) + keys["leases"]
    assert sorted(keys["jobs"]) == sorted(unfinished + keys["dead"]), "each job is in exactly one place"
    expiring = [job for batch in keys["expiry"] for job in batch.split()]
    assert sorted(keys["outcomes"]) == sorted(expiring + keys["dead"]), "each outcome will be forgotten"
    assert not set(keys["outcomes"]) & set(unfinished)
    assert set(keys["history"]) <= set(unfinished)

    def total(name):
        return int(state.get(b"total:" + name.encode(), 0))

    assert total("submitted") == len(unfinished) + total("succeeded") + total("failed")

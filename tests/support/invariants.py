"""The invariants of lua/README.md, checked on what Redis holds."""

from collections import Counter
from types import SimpleNamespace

from fleet.transport import scripts


def check_invariants(client):
    for state in client.scan_iter("*}:state"):
        prefix = state.removesuffix(b"state").decode()
        for key in client.scan_iter(prefix + "*"):
            assert key.decode().removeprefix(prefix) in scripts.key_types()
            assert client.ttl(key) == -1
        check_profile(client, prefix)


def check_profile(client, prefix, torn=False):
    """With `torn`, it allows what a repair cannot put right: totals, and the arguments of a job that has ended."""
    with client.pipeline() as read:
        for name in scripts.key_types():
            if name in ("jobs", "items"):
                read.hkeys(prefix + name)
            elif scripts.key_types()[name] == "hash":
                read.hgetall(prefix + name)
            else:
                read.zrange(prefix + name, 0, -1)
        keys = SimpleNamespace(**dict(zip(scripts.key_types(), read.execute(), strict=True)))

    assert keys.state[b"writes:begun"] == keys.state[b"writes:finished"], "no script stopped halfway"
    assert b"repair" not in keys.state
    assert set(keys.leases) == set(keys.holders)
    assert set(keys.arrivals) == {entry for entry in keys.queue if entry[:4] != b"//80" or b"=" in entry}
    assert set(keys.receipts) == set(keys.receipt_times) or (torn and set(keys.receipts) < set(keys.receipt_times))
    assert set(keys.waiters) == set(keys.waiter_times)
    assert set(keys.orders) <= set(keys.workers) == set(keys.worker_times)
    assert {member.split(b" ", 1)[1] for member in keys.parked} == set(keys.parked_since)
    assert {member.split()[0] for member in keys.parked} == set(keys.parked_tasks)

    leased = [holder.split(b" ", 4)[3:] for holder in keys.holders.values()]
    aside = keys.parked_since + keys.delayed + keys.benched
    unfinished = keys.queue + aside + [entry for mark, entry in leased if mark != b"!"]
    _check_jobs(keys, unfinished, torn)
    if not torn:
        _check_totals(keys, unfinished)
    _check_keys(keys, unfinished, [entry for _, entry in leased], aside)
    _check_windows(keys, unfinished + [entry for mark, entry in leased if mark == b"!"])


def _id(entry):
    return entry.split()[1]


def _key(entry):
    return entry.split(b"/")[1]


def _check_jobs(keys, unfinished, torn):
    ids = [_id(entry) for entry in unfinished]
    unsuccessful = [job for job, outcome in keys.outcomes.items() if outcome.split()[2] != b"succeeded"]
    may_lack_arguments = unsuccessful if torn else keys.expired
    assert sorted({*keys.jobs, *may_lack_arguments}) == sorted(ids + unsuccessful), "each job is in exactly one place"
    assert {member.split()[0] for member in keys.unreported + keys.read} <= set(keys.outcomes)
    assert not set(keys.outcomes) & set(ids)
    assert sorted(keys.finished) == sorted(keys.expiry + keys.dead)
    assert sorted(keys.outcomes) == sorted(b" ".join(keys.finished).split()), "each outcome will be forgotten"
    assert set(keys.history) <= set(ids)
    assert set(keys.deadlines) == {_id(entry) for entry in unfinished if b" deadline=" in entry}
    assert set(keys.unique.values()) <= {_id(entry) for entry in unfinished if b" unique=" in entry}


def _check_totals(keys, unfinished):
    def total(*names):
        return sum(int(keys.state.get(b"total:" + name.encode(), 0)) for name in names)

    assert total("submitted", "revived") == len(unfinished) + total("succeeded", "failed", "expired", "cancelled")


def _check_keys(keys, unfinished, leased, aside):
    assert {key: int(count) for key, count in keys.key_jobs.items()} == Counter(filter(None, map(_key, unfinished)))

    def seats(entries):
        return {b"key/%b/%b" % (_key(entry), _id(entry)) for entry in entries if _key(entry)}

    domain_seats = {b"domain/%b/%b" % (entry.split(b"/")[0], _id(entry)) for entry in leased if entry[:1] != b"/"}
    assert seats(leased) | domain_seats <= set(keys.seats) <= seats(leased + aside) | domain_seats

    assert sorted(keys.turns) == sorted(keys.turn_of.values())
    subqueues = {entry.rsplit(b"/", 1)[0] + b"/" for entry in keys.queue if _key(entry)}
    blocked = [b"%b/%b/" % tuple(reversed(member.split(b"/"))) for member in keys.blocked]
    with_turns = [subqueue for subqueue in keys.turn_of if _key(subqueue)]
    assert sorted(subqueues) == sorted(with_turns + blocked), "each keyed subqueue has a turn, or is blocked"
    assert set(map(_key, blocked)) <= {_key(seat) for seat in keys.seats if seat.startswith(b"key/")}


def _check_windows(keys, live):
    items, waiting, jobs, timed, idle = set(), 0, set(), set(), set()
    for name, stored in keys.boxes.items():
        job, kept, first, following = stored.split()[:4]
        items.update(b"%b/%d" % (name, number) for number in range(int(kept), int(following)))
        waiting += int(following) - int(first)
        if job != b"-":
            jobs.add(job)
        else:
            (timed if first != following else idle).add(name)
    assert (set(keys.items), set(keys.box_times), set(keys.box_expiry)) == (items, timed, idle)
    assert jobs == {_id(entry) for entry in live if b" window=" in entry}, "a key waits only for a live window"
    assert set(keys.stuck) <= set(keys.boxes) - timed - idle
    assert int(keys.state.get(b"windows:items", 0)) == waiting
    assert int(keys.state.get(b"windows:open_jobs", 0)) == sum(entry.endswith(b" window=open") for entry in live)

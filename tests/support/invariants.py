"""The invariants of lua/README.md, checked on what Redis holds."""

import json
from collections import Counter
from types import SimpleNamespace
from typing import NamedTuple

from fleet.transport import scripts
from tests.support.schedules import check_schedules

# Only the fields of these are read, as their values may be large.
LARGE = ("jobs", "items", "blobs", "checkpoints", "flow_calls", "stream_data")


class Lease(NamedTuple):
    id: bytes
    state: bytes
    slot: bytes
    entry: bytes

    @property
    def has_job(self):
        return self.state in (b"running", b"reserved", b"reserving", b"recalled")


def check_invariants(client):
    for state in client.scan_iter("*}:state"):
        prefix = state.removesuffix(b"state").decode()
        for key in client.scan_iter(prefix + "*"):
            assert key.decode().removeprefix(prefix) in scripts.key_types()
            # A worker that still runs may have deleted it since the scan.
            assert client.ttl(key) < 0
        check_profile(client, prefix)


def check_profile(client, prefix, torn=False):
    """With `torn`, it allows what a repair cannot put right: totals, and the arguments of a job that has ended."""
    with client.pipeline() as read:
        for name, kind in scripts.key_types().items():
            if name in LARGE:
                read.hkeys(prefix + name)
            elif kind == "hash":
                read.hgetall(prefix + name)
            else:
                read.zrange(prefix + name, 0, -1)
        keys = SimpleNamespace(**dict(zip(scripts.key_types(), read.execute(), strict=True)))

    assert keys.state[b"writes:begun"] == keys.state[b"writes:finished"], "no script stopped halfway"
    assert not keys.state.keys() & {b"repair", b"upgrade"}
    assert sorted(keys.leases + keys.reserved) == sorted(keys.lease_records)
    assert set(keys.arrivals) == {entry for entry in keys.queue if entry[:4] != b"//80" or b"=" in entry}
    assert set(keys.dedup) == set(keys.dedup_times) or (torn and set(keys.dedup) < set(keys.dedup_times))
    assert set(keys.waiters) == set(keys.waiter_times)
    assert set(keys.instructions) <= set(keys.workers) == set(keys.worker_times)
    assert {member.split(b" ", 1)[1] for member in keys.unknown} == set(keys.unknown_since)
    assert {member.split()[0] for member in keys.unknown} == set(keys.unknown_tasks)

    fields = {job: record.split(b" ", 7) for job, record in keys.lease_records.items()}
    leases = [Lease(job, each[1], each[2], each[7]) for job, each in fields.items()]
    aside = keys.unknown_since + keys.delayed + keys.failed_trials + keys.oversized + keys.pending + keys.flows
    unfinished = keys.queue + aside + [lease.entry for lease in leases if lease.has_job]
    with_slots = [lease for lease in leases if lease.id not in keys.reserved]
    assert all(lease.state != b"reserved" for lease in with_slots) or torn
    _check_usage(keys, with_slots)
    _check_jobs(keys, unfinished, torn)
    if not torn:
        _check_totals(keys, unfinished)
    _check_keys(keys, unfinished, [lease.entry for lease in leases], [lease.entry for lease in with_slots], aside)
    _check_windows(keys, unfinished, [lease.entry for lease in leases if not lease.has_job])
    _check_flows(keys, unfinished, prefix.partition("{")[2].removesuffix("}:").encode(), torn)
    _check_streams(keys)
    _check_blobs(keys, torn)
    check_schedules(keys)


def _id(entry):
    return entry.split()[1]


def _key(entry):
    return entry.split(b"/")[1]


def _check_usage(keys, leases):
    shared = {lease.slot for lease in leases if b"/" in lease.slot}
    weights = sum(lease.slot not in shared for lease in leases) + sum(int(slot.split(b"/")[1]) for slot in shared)
    assert int(keys.state.get(b"usage", 0)) == weights, "the usage is the sum of the slots' weights"
    members = {b"slot/%b/%b" % (lease.slot, lease.id) for lease in leases if lease.slot in shared}
    assert all(lease.entry[:4] == b"//80" and b"=" not in lease.entry for lease in leases if lease.slot == b"plain")
    assert {member for member in keys.running if member.startswith(b"slot/")} == members


def _check_jobs(keys, unfinished, torn):
    ids = [_id(entry) for entry in unfinished]
    unsuccessful = [job for job, outcome in keys.outcomes.items() if outcome.split()[2] != b"succeeded"]
    may_lack_arguments = unsuccessful if torn else keys.expired
    assert sorted({*keys.jobs, *may_lack_arguments}) == sorted(ids + unsuccessful), "each job is in exactly one place"
    assert {*keys.unreported, *keys.on_error_taken, *keys.read} <= set(keys.outcomes)
    assert not set(keys.outcomes) & set(ids)
    assert sorted(keys.finished) == sorted(keys.expiry + keys.dead)
    assert sorted(keys.outcomes) == sorted(b" ".join(keys.finished).split()), "each outcome will be forgotten"
    assert set(keys.attempts) <= set(ids)
    assert set(keys.attempt_history) <= {*keys.jobs, *keys.outcomes}
    assert set(keys.dead_summaries) <= set(keys.dead)
    assert all(keys.outcomes[job].startswith(summary[:-1]) for job, summary in keys.dead_summaries.items())
    assert set(keys.checkpoints) <= set(keys.jobs)
    assert set(keys.deadlines) == {_id(entry) for entry in unfinished if b" deadline=" in entry}
    assert set(keys.unique.values()) <= {_id(entry) for entry in unfinished if b" unique=" in entry}


def _check_totals(keys, unfinished):
    def total(*names):
        return sum(int(keys.state.get(b"total:" + name.encode(), 0)) for name in names)

    assert total("submitted", "revived") == len(unfinished) + total("succeeded", "failed", "expired", "cancelled")


def _check_keys(keys, unfinished, leased, with_slots, aside):
    assert {key: int(count) for key, count in keys.key_jobs.items()} == Counter(filter(None, map(_key, unfinished)))

    def of_keys(entries):
        return {b"key/%b/%b" % (_key(entry), _id(entry)) for entry in entries if _key(entry)}

    running = {member for member in keys.running if not member.startswith((b"slot/", b"weight/"))}
    heavy = [member.split(b"/") for member in keys.running if member.startswith(b"weight/")]
    assert {b"key/%b/%b" % (key, short_id) for _, key, _, short_id in heavy} <= of_keys(leased)
    of_domains = {b"domain/%b/%b" % (entry.split(b"/")[0], _id(entry)) for entry in with_slots if entry[:1] != b"/"}
    assert of_keys(leased) | of_domains <= running <= of_keys(leased + aside) | of_domains

    assert sorted(keys.turns) == sorted(keys.turn_of.values())
    subqueues = {entry.rsplit(b"/", 1)[0] + b"/" for entry in keys.queue if _key(entry)}
    blocked = [b"%b/%b/" % tuple(reversed(member.split(b"/"))) for member in keys.blocked]
    of_groups = {subqueue for subqueue in keys.turn_of if b" " in subqueue}
    assert of_groups == {b"%b/%b/" % tuple(member.split(b"/")[:2]) for member in keys.unknown}
    with_turns = [subqueue for subqueue in keys.turn_of.keys() - of_groups if _key(subqueue)]
    assert sorted(subqueues) == sorted(with_turns + blocked), "each keyed subqueue has a turn, or is blocked"
    will_be_unblocked = {_key(member) for member in running if member.startswith(b"key/")} | set(keys.key_times)
    assert set(map(_key, blocked)) <= will_be_unblocked or b"unblock_from" in keys.state


def _check_windows(keys, unfinished, stopping):
    items, waiting, jobs, timed, idle = set(), 0, set(), set(), set()
    links, listed_links = {name: stored for name, stored in keys.buffers.items() if stored[:1] == b"="}, {}
    for name in keys.buffers.keys() - links.keys():
        job, kept, first, following, *rest = keys.buffers[name].split()
        task, key = name.split(b"/")
        listed_links |= {b"%b/%b" % (other, key): b"=" + task for other in rest[9:]}
        items.update(b"%b/%d" % (name, number) for number in range(int(kept), int(following)))
        waiting += int(following) - int(first)
        if job != b"-":
            jobs.add(job)
        else:
            (timed if first != following else idle).add(name)
    assert links.items() <= listed_links.items(), "a link goes with its buffer"
    for stored in keys.window_ranges:
        name, _, numbers = stored.rpartition(b"/")
        first, end, _ = numbers.split()
        items.update(b"%b/%d" % (name, number) for number in range(int(first, 16), int(end, 16)))
    assert set(keys.items) == items, "an item is kept exactly while a buffer or a window needs it"
    assert (set(keys.buffer_times), set(keys.buffer_expiry)) == (timed, idle)
    assert sorted(keys.windows.values()) == sorted(keys.window_ranges)
    assert set(keys.windows) <= {*keys.jobs, *keys.window_deletions}
    live = {_id(entry) for entry in unfinished + stopping if b" window=" in entry}
    open_jobs = {_id(entry) for entry in unfinished if b" window=" in entry} - set(keys.windows)
    assert open_jobs <= jobs <= live, "a key waits only for a live window"
    assert set(keys.stuck) <= set(keys.buffers) - timed - idle
    assert int(keys.state.get(b"windows:items", 0)) == waiting
    assert int(keys.state.get(b"windows:open_jobs", 0)) == len(open_jobs)


def _check_flows(keys, unfinished, profile, torn):
    refs = {field[4:]: ref for field, ref in keys.flow_nodes.items() if field.startswith(b"job ")}
    nodes = {field for field in keys.flow_nodes if not field.startswith(b"job ")}
    flows = {
        node[:-2]: keys.flow_nodes[node].partition(b"\n")[0].split(b" ", 3) for node in nodes if node[-2:] == b"~0"
    }

    def that_are(*states):
        return {ref for ref, flow in flows.items() if flow[0] in states}

    assert {node.partition(b"~")[0] for node in nodes} == set(flows), "each node is part of a flow"
    assert set(keys.flow_calls) <= nodes
    assert set(keys.staged_flows) >= that_are(b"staged"), "a flow that is never accepted will be deleted"
    assert set(keys.staged_flows) == that_are(b"staged") or torn
    # Half of a request to forget a flow can delete its nodes, and leave its job's outcome.
    refs = {job: ref for job, ref in refs.items() if ref in flows or not (torn and job in keys.outcomes)}
    accepted = that_are(b"live", b"halted", b"cancelled")
    assert refs == {json.loads(flows[ref][3])["job"].encode(): ref for ref in accepted}, "each flow has one job"
    assert set(keys.flows) == {entry for entry in unfinished if b" flow=" in entry}
    assert refs.keys() - keys.outcomes.keys() == set(map(_id, keys.flows)), "a flow goes with its job's outcome"
    assert all(b" flow=" + refs[_id(entry)] in entry and refs[_id(entry)] in that_are(b"live") for entry in keys.flows)
    own = b"".join(batch for batch in keys.outbox if batch.startswith(profile + b" "))
    assert all(b"sweep %b " % ref in own for ref in that_are(b"deleted")), "a deleted flow's nodes will go"
    assert all(b" step=" in entry for entry in keys.pending)
    fetching = {_id(entry) for entry in unfinished if b" fetches=" in entry}
    assert set(keys.fetching_steps) <= fetching
    assert set(keys.step_restarts) <= set(keys.lease_records), "a restart waits only for work to stop"


def _check_streams(keys):
    assert set(keys.streams) <= {*keys.jobs, *keys.outcomes}, "a stream lasts no longer than its job's outcome"
    assert set(keys.stream_chunks) == set(keys.stream_data)
    runs = {b"%b %b " % (job, json.loads(state)["run"].encode()) for job, state in keys.streams.items()}
    assert {name.rsplit(b" ", 2)[0] + b" " for name in keys.stream_chunks} <= runs | set(keys.stream_deletions)


def _check_blobs(keys, torn):
    owners = {name: owner for name, owner in keys.blob_links.items() if b" " not in name}
    assert keys.blob_links == owners | {owner: name for name, owner in owners.items()}
    # Half a script may have deleted the blob of a step that has succeeded. Its links then go with the flow.
    needed = {name for name, owner in owners.items() if not (torn and owner.startswith(b"call "))}
    assert needed <= set(keys.blobs) <= {*owners, *keys.uploads}, "each blob has an owner, or will be deleted"
    fields = {b"job": set(keys.jobs), b"result": set(keys.outcomes), b"item": set(keys.items)}
    fields |= {b"call": set(keys.flow_calls), b"chunk": set(keys.stream_data)}
    assert all(owner.split(b" ", 1)[1] in fields[owner.split()[0]] for owner in owners.values())

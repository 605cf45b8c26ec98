"""Breaks rules in a copy of Fleet, to show that the checker notices."""

import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from chaos.errors import ChaosError
from chaos.releases import ROOT


class Patch(NamedTuple):
    file: str
    old: str
    new: str


PATCHES = {
    # One slot too many.
    "budget": Patch("lua/admission/lib/admission.lua", "profile.budget - ", "profile.budget + 1 - "),
    # A reserved job that runs on is not given the slot that it was handed.
    "handover": Patch("lua/leases/lib/reservations.lua", "leases.list(keys.leases, moved)", ""),
    # Every job and slot() holder weighs 1.
    "weights": Patch("lua/admission/lib/resources.lua", "#claim.ids, entries.weight_in(text),", "#claim.ids, 1,"),
    # A heavy job that is handed a slot counts as 1 there.
    "heavy-handover": Patch(
        "lua/leases/lib/reservations.lua", "if weight > 1 and not has_slot[i] then", "if false then"
    ),
    # The padding of a new slot is not added to the usage.
    "padding": Patch("lua/leases/lib/padding.lua", "weight = weight }, extra", "weight = weight }, claim.extra_weight"),
    # A key's cap counts jobs.
    "key-weights": Patch(
        "lua/admission/lib/key_weights.lua",
        "function key_weights.extra(key)",
        "function key_weights.extra(key)\n  key = ''",
    ),
    # A start counts against a quota for three quarters of its span.
    "quota": Patch("lua/admission/lib/quotas.lua", "span = per + margin", "span = math.floor(per * 0.75)"),
    # What a job spends beyond the quota is forgiven.
    "debt": Patch("lua/admission/lib/quotas.lua", "quota.log[1] = quota.log[1] - paid", "quota.log[1] = 0"),
    # A batch may have one job too many.
    "batch": Patch("lua/queue/lib/batches.lua", "words[i + 1] + 0", "words[i + 1] + 1"),
    # Any token will do.
    "fencing": Patch("lua/leases/lib/leases.lua", "find(record, tokens[i], 1, true) == 1", "true"),
    # A lease that ran out is freed, but its job is not put back.
    "recovery": Patch("lua/leases/lib/recovery.lua", "queue.add(lease.entry)", ""),
    # A request that is sent again is carried out again.
    "resending": Patch("lua/core/dedup.lua", 'redis.call("HGET", keys.dedup, args.sender)', "false"),
    # Values are dropped whether or not they have been read.
    "results": Patch(
        "lua/outcomes/lib/memory.lua", '"ZRANGE", keys.read, 0, MOST_DROPPED - 1', '"HKEYS", keys.outcomes'
    ),
    # A full Redis refuses the scripts that settle and claim jobs too.
    "draining": Patch("lua/core/profile.lua", 'redis.call("HDEL", keys.state, "")', ""),
    # A blob outlives its owner.
    "blobs": Patch("lua/core/blobs.lua", 'if redis.call("EXISTS", keys.blob_links) == 0 then', "if true then"),
    # A message leaves the outbox when a relay takes it, before it has been delivered.
    "outbox": Patch(
        "lua/flows/take_messages.lua",
        "  reply.batches, ",
        '  redis.call("ZREM", keys.outbox, "", unpack(batches))\n  reply.batches, ',
    ),
    # A message that is delivered again is carried out again.
    "inbox": Patch("lua/flows/deliver_messages.lua", "if is_new or ", "if true or "),
    # A flow that is forgotten leaves its steps' outcomes behind.
    "sweeping": Patch("lua/flows/lib/sweeps.lua", 'node.is_job and node.state ~= "waiting"', "false"),
    # Half a script goes unnoticed.
    "repair": Patch("lua/core/profile.lua", "if profile.write_number ~= ", "if false and profile.write_number ~= "),
    # A stream's reader is not told that its job has started again.
    "stream-runs": Patch("lua/streams/read_stream.lua", "return args.run ~= run", "return false"),
    # One checkpoint in three is confirmed and not stored.
    "checkpoints": Patch(
        "lua/leases/checkpoint.lua",
        '"HSET", keys.checkpoints',
        'args.number % 3 == 0 and "HSETNX" or "HSET", keys.checkpoints',
    ),
    # An attempt that has lost its lease can save a checkpoint.
    "checkpoint-fencing": Patch("lua/leases/checkpoint.lua", "lease.token ~= args.token", "not args.token"),
    # A dispatch takes a slot though none is free.
    "dispatch": Patch("lua/jobs/submit.lua", "admission.room_for_jobs(), admission.free_budget()", "1, 1"),
    # An upgrade drops the items that wait for their window.
    "upgrade": Patch(
        "lua/migrations/lib/moves.lua", "{ hash = keys.boxes, to = keys.buffers }", "{ hash = keys.boxes }"
    ),
    # No profile is held back for its results.
    "holding": Patch("lua/outcomes/lib/memory.lua", "(profile.result_growth or 0) == 0 or not measure()", "true"),
    # A reserved job waits for as long as it takes.
    "reservations": Patch("fleet/engine/forecast.py", "asked_at + START_BY_SECONDS", "asked_at + 3600"),
    # The slots that a job has taken stay until their leases end, when its child dies.
    "nested-slots": Patch("fleet/executor/lease_files.py", "    return leases", "    return []"),
    # Jobs on threads share one context.
    "context": Patch(
        "fleet/executor/attempts.py", "self.context.copy().run(self._run, instruction)", "self._run(instruction)"
    ),
    # A job that expires in the queue is not logged.
    "logging": Patch("fleet/engine/events.py", "for info, told in expired.jobs:", "for info, told in ():"),
    # Large arguments pass through scripts.
    "payloads": Patch("fleet/store/blobs.py", "MAX_INLINE = 32 * 1024", "MAX_INLINE = 32 << 20"),
}


def broken_copy(names: Iterable[str], folder: Path) -> Path:
    """Returns a folder to put first on PYTHONPATH."""
    copy = folder / "broken"
    for part in ("fleet", "lua"):
        shutil.copytree(ROOT / part, copy / part)
    for patch in {PATCHES[name] for name in names}:
        file = copy / patch.file
        source = file.read_text()
        if source.count(patch.old) != 1:
            raise ChaosError(f"{patch.file} no longer has `{patch.old}` exactly once; update chaos/sabotage.py")
        file.write_text(source.replace(patch.old, patch.new))
    return copy

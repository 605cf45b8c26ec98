-- The keys that each list of jobs is read from, in order. A source is one of
--   ended     a sorted set of batches of ids, by the stamp of their end. With `state`, only that state counts.
--   waiting   a sorted set of entries
--   scanned   a hash by id, with a function that gives the entry if the job belongs in the list
local entries = require("jobs.lib.entries")
local leases = require("leases.lib.leases")
local util = require("core.util")

local sources = {}

local function if_unfinished(id, record)
  return not util.has(keys.outcomes, id) and string.match(record, "^[^{\n]+")
end

local function if_waiting(id, record)
  local entry = if_unfinished(id, record)
  local lease = entry and leases.find(id)
  return entry and (not lease or lease.is_reserved) and not entries.option(entry, "flow") and entry
end

-- That takes in a job which has ended, until its work has stopped.
local function if_running(id, record)
  local lease = leases.read(id, record)
  return lease.state ~= "slot" and not lease.is_reserved and lease.entry
end

local function if_reserved(id, record)
  local lease = leases.read(id, record)
  return lease.is_reserved and lease.entry
end

-- A job moves from the first source of "all" to the second, so one that ends during a search is not missed.
function sources.of(which)
  local unfinished, ended = { scanned = keys.jobs, entry_of = if_unfinished }, { ended = keys.finished }
  local unknown, oversized = { waiting = keys.unknown_since }, { waiting = keys.oversized }
  local failed_trials = { waiting = keys.failed_trials }
  local by_name = {
    all = { unfinished, ended },
    ended = { ended },
    dead = { { ended = keys.dead } },
    failed = { { ended = keys.dead, state = "failed" } },
    expired = { { ended = keys.dead, state = "expired" }, { ended = keys.expired } },
    cancelled = { { ended = keys.finished, state = "cancelled" } },
    succeeded = { { ended = keys.finished, state = "succeeded" } },
    unfinished = { unfinished },
    running = { { scanned = keys.lease_records, entry_of = if_running } },
    waiting = { { scanned = keys.jobs, entry_of = if_waiting } },
    queued = { { scanned = keys.lease_records, entry_of = if_reserved }, { waiting = keys.queue }, unknown, oversized },
    delayed = { { waiting = keys.delayed }, failed_trials },
    pending = { { waiting = keys.pending } },
    flows = { { waiting = keys.flows } },
    benched = { failed_trials },
    unknown = { unknown },
    oversized = { oversized },
  }
  return by_name[which]
end

return sources

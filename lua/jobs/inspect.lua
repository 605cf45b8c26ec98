-- Reads where jobs stand, once deadlines that have passed have taken effect.
--
-- Lists  ids
-- Reply  now_ms
--        jobs       a row for each of the first ids, which is empty if there is no such job, and otherwise has
--                     state      "ended", "stopping" if it has ended and its work has not stopped, "running",
--                                "pending", "delayed" or "queued"
--                     line       its outcome (a success without its value); or else its lease record, which is made
--                                up for a job that has none
--                     attempts   see attempts.lua
--                     due_ms     if it is delayed until a known time
-- Cost   O(ids * log backlog), for 1 MB of outcomes at most
local clock = require("core.clock")
local entries = require("jobs.lib.entries")
local flows = require("flows.lib.flows")
local outcomes = require("outcomes.lib.outcomes")
local script = require("core.script")
local terminate = require("jobs.lib.terminate")
local util = require("core.util")

local MOST_KIB = 1024

-- Also returns when it is due.
local function waiting_state(entry)
  -- A job that waits for its batch to fill has a fraction; see batches.lua.
  local due = redis.call("ZSCORE", keys.delayed, entry)
  if due and due % 1 == 0 then
    return "delayed", due + 0
  elseif redis.call("ZSCORE", keys.failed_trials, entry) then
    return "delayed"
  end
  return redis.call("ZSCORE", keys.pending, entry) and "pending" or "queued"
end

local function unfinished_row(id, entry, lease)
  local past, ref = redis.call("HGET", keys.attempts, id), entries.option(entry, "flow")
  if ref then
    local run = flows.run_of(ref)
    local line = string.format("0 running - %d - 0 %s %s", run.started, run.progress, entry)
    return { flows.is_queued(ref) and "queued" or "running", line, past, false }
  elseif lease and not lease.is_reserved then
    return { "running", lease.record, past, false }
  end
  local state, due = waiting_state(entry)
  return { state, string.format("0 running - %d - 0 - %s", clock.ms, entry), past, due or false }
end

-- Also returns the KiB that it took.
local function row_of(id)
  local kib = terminate.expire_if_due(id)
  kib = kib and kib + 32 or 0
  local outcome = outcomes.readable(id)
  if outcome then
    local state = util.has(keys.lease_records, id) and "stopping" or "ended"
    return { state, outcomes.without_value(outcome) or outcome, false, false }, kib + #outcome / 1024
  end
  local entry, lease = terminate.find(id)
  if not entry then
    return {}, kib
  end
  return unfinished_row(id, entry, lease), kib + entries.inline_kib(entry)
end

return script.run(function()
  local rows, kib = {}, 0
  for i, id in ipairs(lists.ids) do
    local row, size = row_of(id)
    rows[i], kib = row, kib + size
    if kib > MOST_KIB then
      break
    end
  end
  reply.now_ms, reply.jobs = clock.ms, rows
end)

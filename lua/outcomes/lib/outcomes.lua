-- How jobs ended. An outcome is "<finished at> <readable until, or 0> <report>", and a report is
--   <state> <task> <attempts> <submitted at> <started at, or 0> <call µs> <worker> <progress>\n<body>
-- Calls gather, and outcomes.commit() writes them all in a constant number of commands.
local clock = require("lib.clock")
local keys = require("lib.keys")
local profile = require("lib.profile")

local outcomes = {}

local batches, totals, ended, fields, count = {}, {}, {}, {}, 0
-- Jobs that did not succeed keep their arguments as long as their outcome, for fallbacks and operators.
local keeps_arguments
local unwanted = {}
-- The size of each large outcome, and their sum.
local large, large_bytes = nil, 0

local LARGE_OUTCOME = profile.LARGE_OUTCOME

-- Memory is looked at about once in 1,000 small outcomes, or 256 KiB of large ones. Counting them would cost a read,
-- so the number of the script stands in for a throw of dice.
local function is_review_due()
  return profile.write_number * 631 % 1021 < count + large_bytes / 256
end

local function note_unsuccessful(id, state)
  keeps_arguments = keeps_arguments or {}
  keeps_arguments[id], totals[state] = true, (totals[state] or 0) + 1
end

-- Records an outcome that is forgotten after `keep_ms`.
function outcomes.keep(id, state, keep_ms, report)
  -- Outcomes that expire together share one member of each index.
  local batch = batches[keep_ms]
  if not batch then
    local ends = string.format("%d", clock.ms + keep_ms)
    batch = { ends = ends, prefix = string.format("%d %s ", clock.ms, ends) }
    batches[keep_ms] = batch
  end
  local outcome = batch.prefix .. report
  count = count + 1
  batch[#batch + 1], ended[count], fields[2 * count - 1], fields[2 * count] = id, id, id, outcome
  if #outcome >= LARGE_OUTCOME then
    large = large or {}
    large[id], large_bytes = #outcome, large_bytes + #outcome
  end
  if state ~= "succeeded" then
    note_unsuccessful(id, state)
  end
end

-- Records a dead letter, which is kept for the profile's keep_dead.
function outcomes.keep_dead_letter(id, state, report)
  local stamp = string.format("%d", profile.stamps(1))
  redis.call("ZADD", keys.dead, stamp, id)
  redis.call("ZADD", keys.finished, stamp, id)
  count = count + 1
  ended[count], fields[2 * count - 1], fields[2 * count] = id, id, string.format("%d 0 ", clock.ms) .. report
  note_unsuccessful(id, state)
end

-- Deletes an ended job's record at the commit, since its outcome may not be written before.
function outcomes.drop_arguments(id)
  unwanted[#unwanted + 1] = id
end

-- Ends what a job's key and terms hold in other keys. A plain job has neither. `held` says that
-- its work has not stopped yet.
function outcomes.detach(id, entry, held)
  local entries = require("lib.entries")
  local _, key = entries.place(entry)
  local unique = entries.term(entry, "unique")
  redis.call("ZREM", keys.deadlines, id)
  if unique and redis.call("HGET", keys.unique, unique) == id then
    redis.call("HDEL", keys.unique, unique)
  end
  if key ~= "" then
    require("lib.tenants").count_jobs(key, -1)
  end
  if not held and entries.term(entry, "window") then
    require("lib.windows").release(entry)
  end
end

function outcomes.commit()
  if count == 0 then
    return
  end
  redis.call("HSET", keys.outcomes, unpack(fields))
  profile.add_to("results:bytes", large_bytes)
  if profile.result_growth or is_review_due() then
    require("lib.results").review(large, count)
  end
  if redis.call("EXISTS", keys.history) == 1 then
    redis.call("HDEL", keys.history, unpack(ended))
  end
  local succeeded, all = ended, table.concat(ended, " ")
  if keeps_arguments then
    succeeded = {}
    for _, id in ipairs(ended) do
      succeeded[#succeeded + 1] = not keeps_arguments[id] and id or nil
    end
  end
  if #succeeded > 0 then
    redis.call("HDEL", keys.jobs, unpack(succeeded))
  end
  -- Before a repair has checked it, the list that these came from may name unfinished jobs.
  if #unwanted > 0 and not profile.repair then
    redis.call("HDEL", keys.jobs, unpack(unwanted))
  end
  for _, batch in pairs(batches) do
    local member = #batch == count and all or table.concat(batch, " ")
    redis.call("ZADD", keys.expiry, batch.ends, member)
    redis.call("ZADD", keys.finished, string.format("%d", profile.stamps(1)), member)
  end
  totals.succeeded = #succeeded
  for state, amount in pairs(totals) do
    profile.count(state, amount)
  end
  profile.publish("ended", all)
  batches, totals, ended, fields, count = {}, {}, {}, {}, 0
  keeps_arguments, unwanted, large, large_bytes = nil, {}, nil, 0
end

-- Forgets dead letters, though not their arguments. Those must go first if they are to go: a record with no
-- outcome is a job to run.
function outcomes.forget_dead(ids)
  redis.call("HDEL", keys.outcomes, unpack(ids))
  redis.call("ZREM", keys.finished, unpack(ids))
  require("lib.unreported").forget(ids)
  redis.call("ZREM", keys.dead, unpack(ids))
end

return outcomes

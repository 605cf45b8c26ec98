-- How jobs ended. An outcome is "<finished at> <readable until, or 0> <report>", and a report is
--   <state> <task> <attempts> <submitted at> <started at, or 0> <call µs> <worker> <progress>[ <label>=<value>]...
--   \n<the value, or the error>
-- The labels are the job's domain and key, and the name and size of the blob that has a large value.
-- Calls gather, and outcomes.commit() writes them all in a constant number of commands.
local blobs = require("core.blobs")
local clock = require("core.clock")
local endings = require("outcomes.lib.endings")
local errors = require("jobs.lib.errors")
local memory = require("outcomes.lib.memory")
local profile = require("core.profile")
local records = require("jobs.lib.records")
local unreported = require("outcomes.lib.unreported")

-- From this size an outcome is counted in `results:bytes`, and its value may be dropped once it has been read.
local LARGE = 512
-- Beyond this many fields in `task_totals`, tasks that have none are counted together as "*".
local MOST_TASK_TOTALS = 1000

local outcomes = {
  LARGE = LARGE,
}

local batches, ended, fields, count = {}, {}, {}, 0
-- For each state, how many jobs of each task ended in it.
local totals = {}
-- Jobs that did not succeed keep their arguments as long as their outcome, for fallbacks and operators.
local keeps_arguments, unwanted
-- The size of each large outcome, and their sum.
local large, large_bytes = nil, 0
local has_detached

function outcomes.state(outcome)
  return string.match(outcome, "^%d+ %d+ (%a+)")
end

-- Until when an outcome is readable, as a number; 0 for a dead letter.
function outcomes.readable_until(outcome)
  return tonumber(string.match(outcome, "^%d+ (%d+)"))
end

-- The first line of a success, or nil for any other outcome.
function outcomes.without_value(outcome)
  return string.match(outcome, "^%d+ %d+ succeeded [^\n]*\n")
end

-- A job's outcome, or nil if it has none or its time is up. Sweeping may lag behind that time.
function outcomes.readable(id)
  local outcome = redis.call("HGET", keys.outcomes, id)
  local ends = outcome and outcomes.readable_until(outcome)
  return ends and (ends == 0 or ends > clock.ms) and outcome or nil
end

-- The bytes that an outcome takes with its blob, if it is large; else 0.
function outcomes.size_if_large(id)
  local size = redis.call("HSTRLEN", keys.outcomes, id) + blobs.size("result " .. id)
  return size >= LARGE and size or 0
end

local function add(id, task, state, outcome)
  count = count + 1
  ended[count], fields[2 * count - 1], fields[2 * count] = id, id, outcome
  local of_state = totals[state]
  if not of_state then
    of_state = {}
    totals[state] = of_state
  end
  of_state[task] = (of_state[task] or 0) + 1
  if state ~= "succeeded" then
    keeps_arguments = keeps_arguments or {}
    keeps_arguments[id] = true
  end
end

-- Records an outcome that is forgotten after `keep_ms`. `apart` is the size of its blob, if it has one.
function outcomes.keep(id, task, state, keep_ms, report, apart)
  -- Outcomes that expire together share one member of each index.
  local batch = batches[keep_ms]
  if not batch then
    local ends = string.format("%d", clock.ms + keep_ms)
    batch = { ends = ends, prefix = string.format("%d %s ", clock.ms, ends) }
    batches[keep_ms] = batch
  end
  local outcome = batch.prefix .. report
  local size = #outcome + (apart or 0)
  batch[#batch + 1] = id
  if size >= LARGE then
    large = large or {}
    large[id], large_bytes = size, large_bytes + size
  end
  add(id, task, state, outcome)
end

-- Records a dead letter, which is kept for the profile's keep_dead. Its summary is its outcome without the traceback,
-- for searches: a script cannot read a part of a value, and pays for each byte.
function outcomes.keep_dead_letter(id, task, state, report)
  local stamp, outcome = string.format("%d", profile.stamps(1)), string.format("%d 0 ", clock.ms) .. report
  redis.call("HSET", keys.dead_summaries, id, errors.brief(outcome, 1))
  redis.call("ZADD", keys.dead, stamp, id)
  redis.call("ZADD", keys.finished, stamp, id)
  add(id, task, state, outcome)
end

-- For a job that did not run under this lease. If it was cancelled meanwhile, its outcome says that it did.
function outcomes.take_attempt_back(lease)
  local id = lease.id
  local head, used, submitted, started, rest = string.match(redis.call("HGET", keys.outcomes, id) or "",
    "^(%d+ %d+ cancelled %S+) (%d+) (%d+) (%d+) %d+ %S+ (.*)")
  if started == lease.started then
    local size = outcomes.size_if_large(id)
    redis.call("HSET", keys.outcomes, id, string.format("%s %d %s 0 0 - ", head, used - 1, submitted) .. rest)
    profile.add_to("results:bytes", outcomes.size_if_large(id) - size)
  end
end

-- Deletes an ended job's record at the commit, since its outcome may not be written before.
function outcomes.drop_arguments(id)
  unwanted = unwanted or {}
  unwanted[#unwanted + 1] = id
end

-- Has the commit remove a job that is ending from the keys that its entry put it in. A plain job is in none. `runs_on`
-- says that its work has not stopped yet. Returns as hooks.on_end does.
function outcomes.detach(id, entry, key, state, runs_on)
  has_detached = true
  return endings.add(id, entry, key, state, runs_on)
end

-- Whether a task has a count besides the one that it has just been given.
local function is_listed(task)
  local found = 0
  for _, state in ipairs({ "succeeded", "failed", "expired", "cancelled" }) do
    found = found + redis.call("HEXISTS", keys.task_totals, task .. " " .. state)
  end
  return found > 1
end

local function count_totals()
  for state, of_state in pairs(totals) do
    for task, amount in pairs(of_state) do
      local field = task .. " " .. state
      profile.count(state, amount)
      if redis.call("HINCRBY", keys.task_totals, field, amount == 1 and "1" or amount) == amount
        and redis.call("HLEN", keys.task_totals) > MOST_TASK_TOTALS and not is_listed(task) then
        redis.call("HDEL", keys.task_totals, field)
        redis.call("HINCRBY", keys.task_totals, "* " .. state, amount)
      end
    end
  end
end

local function delete_records()
  local succeeded = ended
  if keeps_arguments then
    succeeded = {}
    for _, id in ipairs(ended) do
      succeeded[#succeeded + 1] = not keeps_arguments[id] and id or nil
    end
  end
  -- Most profiles have nothing that goes with a record, and one command finds that out. A job with a checkpoint has
  -- a record of attempts too.
  local has_more = redis.call("EXISTS", keys.attempts, keys.blob_links, keys.windows) > 0
  if has_more then
    redis.call("HDEL", keys.attempts, unpack(ended))
  end
  if #succeeded > 0 and has_more then
    records.delete(succeeded)
  elseif #succeeded > 0 then
    redis.call("HDEL", keys.jobs, unpack(succeeded))
  end
  -- Before a repair has checked it, the list that these came from may name unfinished jobs.
  if unwanted and #unwanted > 0 and not profile.repair then
    records.delete(unwanted)
  end
end

function outcomes.commit()
  if count == 0 then
    return
  end
  if has_detached then
    endings.commit()
  end
  redis.call("HSET", keys.outcomes, unpack(fields))
  if has_detached then
    has_detached = false
    endings.complete()
  end
  profile.add_to("results:bytes", large_bytes)
  -- Memory is looked at about once in 1,000 small outcomes, or 256 KiB of large ones. Counting them would cost a read,
  -- so the number of the script stands in for a random one.
  if profile.result_growth or profile.write_number * 631 % 1021 < count + large_bytes / 256 then
    memory.review(large, count)
  end
  delete_records()
  local all = table.concat(ended, " ")
  for _, batch in pairs(batches) do
    local member = #batch == count and all or table.concat(batch, " ")
    redis.call("ZADD", keys.expiry, batch.ends, member)
    redis.call("ZADD", keys.finished, string.format("%d", profile.stamps(1)), member)
  end
  count_totals()
  -- One small success goes along, which saves its caller a request.
  profile.publish("endings", count == 1 and not large and not keeps_arguments and all .. "\n" .. fields[2] or all)
  batches, ended, fields, count, totals = {}, {}, {}, 0, {}
  keeps_arguments, unwanted, large, large_bytes = nil, nil, nil, 0
end

-- Forgets dead letters, though not their records. Those must go first if they are to go: a record with no
-- outcome is a job to run.
function outcomes.forget_dead(ids)
  unreported.forget(ids)
  redis.call("HDEL", keys.dead_summaries, unpack(ids))
  redis.call("HDEL", keys.outcomes, unpack(ids))
  redis.call("ZREM", keys.finished, unpack(ids))
  redis.call("ZREM", keys.dead, unpack(ids))
end

return outcomes

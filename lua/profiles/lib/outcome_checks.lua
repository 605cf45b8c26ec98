-- What repair.lua checks while jobs run again: that each outcome will be forgotten at its own time, and
-- nothing else with it, that each blob has an owner, and that each schedule is whole.
local errors = require("jobs.lib.errors")
local outcomes = require("outcomes.lib.outcomes")
local profile = require("core.profile")
local schedule_checks = require("schedules.lib.schedule_checks")
local stream_checks = require("streams.lib.stream_checks")
local util = require("core.util")

local outcome_checks = {}

-- Until when an outcome is readable, which is 0 for a dead letter; and the bytes that it took to read.
local function readable_until(id)
  local outcome = redis.call("HGET", keys.outcomes, id) or ""
  return outcomes.readable_until(outcome), #outcome
end

local function list(index, score, member, stamp)
  stamp = stamp or string.format("%d", profile.stamps(1))
  redis.call("ZADD", index, score or stamp, member)
  redis.call("ZADD", keys.finished, "NX", stamp, member)
end

local function check_batch(batch)
  local score, kept, bytes = redis.call("ZSCORE", keys.expiry, batch), {}, 0
  for _, id in ipairs(util.words(batch)) do
    local ends, size = readable_until(id)
    kept[#kept + 1], bytes = ends == tonumber(score) and id or nil, bytes + 256 + size
  end
  redis.call("ZREM", keys.expiry, batch)
  if #kept > 0 then
    list(keys.expiry, score, table.concat(kept, " "), redis.call("ZSCORE", keys.finished, batch))
  end
  return bytes
end

local function check_outcome(id)
  local ends, bytes = readable_until(id)
  if ends == 0 then
    local stamp = redis.call("ZSCORE", keys.dead, id)
    list(keys.dead, stamp, id, stamp)
    return bytes
  end
  local score = string.format("%d", ends)
  local batches = " " .. table.concat(redis.call("ZRANGEBYSCORE", keys.expiry, score, score), " ") .. " "
  if not string.find(batches, " " .. id .. " ", 1, true) then
    list(keys.expiry, score, id)
  end
  return bytes + #batches / 8
end

-- A dead letter can do without one.
local function is_summary_current(id)
  local outcome = redis.call("HGET", keys.outcomes, id) or ""
  return redis.call("HGET", keys.dead_summaries, id) == errors.brief(outcome, 1), #outcome
end

-- For an index of jobs that ended in this state, or in the other one.
local function only(state, zset, other)
  return { zset = zset, keep = function(id)
    local outcome = redis.call("HGET", keys.outcomes, id) or ""
    local its_state = outcomes.state(outcome) or ""
    return its_state == state or its_state == other, #outcome
  end }
end

-- A field is a blob's name or an owner. Only the first kind is visited, as both are written and deleted together.
local function check_blob(name)
  local owner = redis.call("HGET", keys.blob_links, name)
  local kind, field = string.match(owner, "^(%a+) (.*)")
  if not kind then
    return
  end
  -- The owner may have been written again since, without a blob or with another.
  local owners = {
    job = keys.jobs, result = keys.outcomes, item = keys.items, call = keys.flow_calls, chunk = keys.stream_data,
  }
  local stored = redis.call("HGET", owners[kind], field) or ""
  if not string.find(stored, name, 1, true) then
    redis.call("HDEL", keys.blobs, name)
    redis.call("HDEL", keys.blob_links, name, redis.call("HGET", keys.blob_links, owner) == name and owner or name)
  end
  return #stored
end

-- The checks, in order; repair.lua gives their form.
function outcome_checks.all()
  return {
    only("expired", keys.expired),
    only("expired", keys.unreported, "failed"),
    only("expired", keys.on_error_taken, "failed"),
    only("succeeded", keys.read),
    { zset = keys.expiry, visit = check_batch },
    { zset = keys.dead, keep = function(id)
      local ends, bytes = readable_until(id)
      return ends == 0, bytes
    end },
    { hash = keys.dead_summaries, keep = is_summary_current },
    { hash = keys.outcomes, visit = check_outcome },
    { zset = keys.finished, keep = function(member)
      return redis.call("ZSCORE", keys.expiry, member) or redis.call("ZSCORE", keys.dead, member)
    end },
    { hash = keys.streams, keep = stream_checks.has_job },
    { zset = keys.stream_chunks, keep = stream_checks.has_stream },
    { hash = keys.stream_data, keep = stream_checks.has_chunk },
    { hash = keys.blob_links, visit = check_blob },
    unpack(schedule_checks.all()),
  }
end

return outcome_checks

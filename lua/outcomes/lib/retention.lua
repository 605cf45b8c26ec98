-- Forgets outcomes and dead letters whose time is up, or that their caller has done with.
local blobs = require("core.blobs")
local bulk = require("core.bulk")
local clock = require("core.clock")
local hooks = require("jobs.lib.hooks")
local outcomes = require("outcomes.lib.outcomes")
local profile = require("core.profile")
local records = require("jobs.lib.records")
local unreported = require("outcomes.lib.unreported")
local util = require("core.util")

-- For fewer ids than this, a search for each is faster than a look at every id of their batch.
local LEAST_TO_SPLIT = 4

local retention = {}

-- Every outcome that this module forgets goes through here. Records go before outcomes: one that is left without its
-- outcome is a job to run.
local function forget(ids, are_dead_letters)
  hooks.on_forgotten(ids)
  redis.call("HDEL", keys.attempt_history, unpack(ids))
  records.delete(ids)
  if are_dead_letters then
    return outcomes.forget_dead(ids)
  end
  for _, id in ipairs(profile.counter("results:bytes") > 0 and ids or {}) do
    profile.add_to("results:bytes", -outcomes.size_if_large(id))
  end
  if redis.call("EXISTS", keys.read, keys.expired) > 0 then
    redis.call("ZREM", keys.read, unpack(ids))
    redis.call("ZREM", keys.expired, unpack(ids))
  end
  unreported.forget(ids)
  redis.call("HDEL", keys.outcomes, unpack(ids))
  blobs.delete("result", ids)
end

local function unlist(batches)
  redis.call("ZREM", keys.finished, unpack(batches))
  redis.call("ZREM", keys.expiry, unpack(batches))
end

local function forget_outcomes(limit)
  local due, batches, count = util.due(keys.expiry, clock.ms, limit), {}, 0
  -- An outcome that has a blob takes several times as long to forget.
  local most = #due > 1 and redis.call("EXISTS", keys.blob_links) == 1 and 2 * limit or 10 * limit
  while #batches < #due and count < most do
    batches[#batches + 1] = due[#batches + 1]
    count = count + 1 + select(2, string.gsub(batches[#batches], " ", " "))
  end
  if #batches > 0 then
    forget(util.words(table.concat(batches, " ")))
    unlist(batches)
  end
  return #batches < #due and limit or #batches
end

local function forget_dead_letters(limit)
  local ids = util.due(keys.dead, clock.us - redis.call("HGET", keys.state, "keep_dead") * 1000, limit)
  if #ids > 0 then
    forget(ids, true)
  end
  return #ids
end

-- Returns how much of `limit` it used. Before a repair has checked them, the indexes may name unfinished jobs.
function retention.step(limit)
  return profile.repair and 0 or math.max(forget_outcomes(limit), forget_dead_letters(limit))
end

-- Takes ids with a space before and after each. Gives nil if `part` is not among them.
local function cut(padded, part)
  local start, after = string.find(padded, " " .. part .. " ", 1, true)
  return start and string.sub(padded, 1, start) .. string.sub(padded, after + 1)
end

-- A batch without the ids in `gone`. `ids` lists those that may be in it, which they mostly are in a row.
local function without(batch, ids, gone)
  local padded = " " .. batch .. " "
  local others = cut(padded, table.concat(ids, " "))
  if not others and #ids >= LEAST_TO_SPLIT then
    others = string.gsub(padded, "([^ ]+) ", gone)
  elseif not others then
    others = padded
    for _, id in ipairs(ids) do
      others = cut(others, id) or others
    end
  end
  return string.sub(others, 2, -2)
end

-- The repair's scan may miss a batch that is written while it runs, so such a batch is checked here.
local function checked(batch, ends)
  local kept = {}
  for _, id in ipairs(util.words(batch)) do
    kept[#kept + 1] = outcomes.readable_until(redis.call("HGET", keys.outcomes, id) or "") == ends + 0 and id or nil
  end
  return table.concat(kept, " ")
end

-- Takes ids out of their batches, whose sweep would otherwise delete a later job with the same id.
local function leave_batches(by_time, gone)
  local replaced = {}
  for ends, ids in pairs(by_time) do
    for _, batch in ipairs(redis.call("ZRANGEBYSCORE", keys.expiry, ends, ends)) do
      local others = without(batch, ids, gone)
      if #others < #batch then
        replaced[#replaced + 1], others = batch, profile.repair and checked(others, ends) or others
        if others ~= "" then
          local stamp = redis.call("ZSCORE", keys.finished, batch) or string.format("%d", profile.stamps(1))
          redis.call("ZADD", keys.expiry, ends, others)
          redis.call("ZADD", keys.finished, stamp, others)
        end
      end
    end
  end
  if #replaced > 0 then
    unlist(replaced)
  end
end

-- Forgets the outcomes and dead letters of up to 250 jobs, whatever their time. It passes over ids that have neither.
-- Returns how many it forgot.
function retention.forget_now(ids)
  local kept, dead, by_time, gone = {}, {}, {}, {}
  for i, outcome in ipairs(bulk.call_with("HMGET", keys.outcomes, ids) or {}) do
    local id = ids[i]
    if outcome and not gone[id] then
      local ends = string.match(outcome, "^%d+ (%d+)")
      gone[id] = ""
      if ends == "0" then
        dead[#dead + 1] = id
      else
        local together = by_time[ends] or {}
        kept[#kept + 1], together[#together + 1], by_time[ends] = id, id, together
      end
    end
  end
  if #dead > 0 then
    forget(dead, true)
  end
  if #kept > 0 then
    forget(kept)
    leave_batches(by_time, gone)
  end
  return #kept + #dead
end

-- Forgets one job's outcome if its time is up, so that its id can be used again.
function retention.forget_if_due(id)
  local outcome = not profile.repair and redis.call("HGET", keys.outcomes, id)
  local ends = outcome and outcomes.readable_until(outcome)
  if ends and ends > 0 and ends <= clock.ms then
    retention.forget_now({ id })
  end
end

return retention

-- Forgets outcomes and dead letters whose time is up.
local blobs = require("core.blobs")
local clock = require("core.clock")
local outcomes = require("outcomes.lib.outcomes")
local profile = require("core.profile")
local records = require("jobs.lib.records")
local unreported = require("outcomes.lib.unreported")
local util = require("core.util")

local retention = {}

-- Records go before outcomes: one that is left without its outcome is a job to run.
local function forget(ids)
  for _, id in ipairs(profile.counter("results:bytes") > 0 and ids or {}) do
    profile.add_to("results:bytes", -outcomes.size_if_large(id))
  end
  redis.call("ZREM", keys.read, unpack(ids))
  redis.call("ZREM", keys.expired, unpack(ids))
  unreported.forget(ids)
  records.delete(ids)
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
    records.delete(ids)
    outcomes.forget_dead(ids)
  end
  return #ids
end

-- Returns how much of `limit` it used. Before a repair has checked them, the indexes may name unfinished jobs.
function retention.step(limit)
  return profile.repair and 0 or math.max(forget_outcomes(limit), forget_dead_letters(limit))
end

-- Forgets one job's outcome if its time is up, so that its id can be used again. It leaves its batch, whose sweep
-- would otherwise delete the new job.
function retention.forget_if_due(id)
  local outcome = not profile.repair and redis.call("HGET", keys.outcomes, id)
  local ends = outcome and outcomes.readable_until(outcome)
  if ends and ends > 0 and ends <= clock.ms then
    local score = string.format("%d", ends)
    for _, batch in ipairs(redis.call("ZRANGEBYSCORE", keys.expiry, score, score)) do
      local padded = " " .. batch .. " "
      local start, after = string.find(padded, " " .. id .. " ", 1, true)
      if start then
        forget({ id })
        if batch ~= id then
          local others = string.sub(string.sub(padded, 1, start) .. string.sub(padded, after + 1), 2, -2)
          redis.call("ZADD", keys.expiry, score, others)
          redis.call("ZADD", keys.finished, redis.call("ZSCORE", keys.finished, batch), others)
        end
        return unlist({ batch })
      end
    end
  end
end

return retention

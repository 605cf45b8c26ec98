-- What lib/repair.lua checks while jobs run again: that each outcome will be forgotten at its own time, and
-- nothing else with it. The checks have the form of those in lib/job_checks.lua.
local keys = require("lib.keys")
local profile = require("lib.profile")

-- Until when an outcome is readable, which is "0" for a dead letter; and the bytes that it took to read.
local function readable_until(id)
  local outcome = redis.call("HGET", keys.outcomes, id) or ""
  return string.match(outcome, "^%d+ (%d+)"), #outcome
end

local function list(index, score, member, stamp)
  stamp = stamp or string.format("%d", profile.stamps(1))
  redis.call("ZADD", index, score or stamp, member)
  redis.call("ZADD", keys.finished, "NX", stamp, member)
end

local function check_batch(batch)
  local score, kept, bytes = redis.call("ZSCORE", keys.expiry, batch), {}, 0
  for _, id in ipairs(require("lib.words")(batch)) do
    local ends, size = readable_until(id)
    kept[#kept + 1], bytes = tonumber(ends or 0) == tonumber(score) and id or nil, bytes + 256 + size
  end
  redis.call("ZREM", keys.expiry, batch)
  if #kept > 0 then
    list(keys.expiry, score, table.concat(kept, " "), redis.call("ZSCORE", keys.finished, batch))
  end
  return bytes
end

local function check_dead_letter(id)
  local ends, bytes = readable_until(id)
  if ends ~= "0" then
    redis.call("ZREM", keys.dead, id)
  end
  return bytes
end

local function check_outcome(id)
  local ends, bytes = readable_until(id)
  if ends == "0" then
    local stamp = redis.call("ZSCORE", keys.dead, id)
    list(keys.dead, stamp, id, stamp)
    return bytes
  end
  local batches = " " .. table.concat(redis.call("ZRANGEBYSCORE", keys.expiry, ends, ends), " ") .. " "
  if not string.find(batches, " " .. id .. " ", 1, true) then
    list(keys.expiry, ends, id)
  end
  return bytes + #batches / 8
end

local function check_finished(member)
  if not redis.call("ZSCORE", keys.expiry, member) and not redis.call("ZSCORE", keys.dead, member) then
    redis.call("ZREM", keys.finished, member)
  end
end

-- For an index whose members begin with the id of a job that ended in this state.
local function only(state, zset)
  return { zset = zset, visit = function(member)
    local outcome = redis.call("HGET", keys.outcomes, string.match(member, "^%S+")) or ""
    if not string.match(outcome, "^%d+ %d+ " .. state) then
      redis.call("ZREM", zset, member)
    end
    return #outcome
  end }
end

return {
  only("expired", keys.expired),
  only("expired", keys.unreported),
  only("succeeded", keys.read),
  { zset = keys.expiry, visit = check_batch },
  { zset = keys.dead, visit = check_dead_letter },
  { hash = keys.outcomes, visit = check_outcome },
  { zset = keys.finished, visit = check_finished },
}

-- Reads one page of job ids.
--
-- ARGV   which jobs, how many (500 at most), and the two numbers of a cursor (0 and 0 at first)
--          "dead", "ended", "expired"
--                               newest first; the cursor is a stamp and a place in that stamp's batch
--          "queued", "unknown", "delayed", "benched", "running"
--                               in their order; the cursor is 0 and a rank, so pages shift as jobs move
-- Reply  the ids, and the next cursor if there may be more
-- Cost   O(page * log backlog)
local entries = require("lib.entries")
local keys = require("lib.keys")
local profile = require("lib.profile")

local which, limit, stamp, skip = ARGV[1], tonumber(ARGV[2]), ARGV[3], tonumber(ARGV[4])

if profile.refusal() then
  return profile.refusal()
end

local ids = {}
local by_stamp = ({ dead = keys.dead, ended = keys.finished, expired = keys.expired })[which]
if by_stamp then
  local from = stamp == "0" and "+inf" or stamp
  local found = redis.call("ZREVRANGEBYSCORE", by_stamp, from, "-inf", "WITHSCORES", "LIMIT", 0, limit + 1)
  for i = 1, #found, 2 do
    local batch, score = require("lib.words")(found[i]), string.format("%d", found[i + 1])
    for place = score == stamp and skip or 0, #batch - 1 do
      if #ids == limit then
        return { ids, score, place }
      end
      ids[#ids + 1] = batch[#batch - place]
    end
  end
  return { ids }
end

local key = ({
  queued = keys.queue, unknown = keys.parked_since, delayed = keys.delayed, benched = keys.benched,
  running = keys.leases,
})[which]
for i, member in ipairs(redis.call("ZRANGE", key, skip, skip + limit - 1)) do
  ids[i] = entries.read(member) or member
end
return redis.call("ZCARD", key) > skip + limit and { ids, "0", skip + limit } or { ids }

-- Makes a request safe to send twice. A sender has one request under way at a time and numbers them, so one
-- record for each sender is enough: "<number> <indexed at> <summary of what the request did>".
--
-- Looking for the request's effect would not do: by the time of a second send, a job may have run and been forgotten.
local clock = require("core.clock")
local util = require("core.util")

local KEEP_MS = 600000
-- The time index is refreshed this rarely, which saves most requests a write.
local REINDEX_MS = 60000

local dedup = {}

local indexed_at

-- Whether this request is new. For a repeat, also the summary of its first run. A late copy of a request that its
-- sender has moved on from has none.
function dedup.find()
  local stored = redis.call("HGET", keys.dedup, args.sender)
  if not stored then
    return true
  end
  local last, indexed, summary = string.match(stored, "^(%d+) (%d+) (.*)")
  indexed_at = indexed + 0
  return args.number + 0 > last + 0, args.number == last and summary or nil
end

-- Forgets up to `limit` silent senders, and returns how many.
function dedup.expire(limit)
  local old = util.due(keys.dedup_times, clock.ms - KEEP_MS, limit)
  if #old > 0 then
    redis.call("HDEL", keys.dedup, unpack(old))
    redis.call("ZREM", keys.dedup_times, unpack(old))
  end
  return #old
end

function dedup.store(summary)
  if not indexed_at or clock.ms - indexed_at > REINDEX_MS then
    indexed_at = clock.ms
    redis.call("ZADD", keys.dedup_times, indexed_at, args.sender)
    -- Each newcomer clears more than it adds, so the records stay bounded with no worker running.
    dedup.expire(4)
  end
  redis.call("HSET", keys.dedup, args.sender, string.format("%s %d %s", args.number, indexed_at, summary))
end

return dedup

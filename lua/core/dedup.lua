-- Receipts make a request safe to send twice. A sender has one request under way at a time and numbers
-- them, so one receipt a sender is enough: "<number> <filed at> <memo>".
local clock = require("lib.clock")
local keys = require("lib.keys")

local KEEP_MS = 600000
-- The time index is refreshed this rarely, which saves most requests a write.
local REFILE_MS = 60000

local receipts = {}

local filed_at

-- nil for a new request. For a repeat, the memo of its first run. For a stray copy of a request that
-- the sender has moved on from, "": nobody reads that reply.
function receipts.find(sender, number)
  local receipt = redis.call("HGET", keys.receipts, sender)
  if not receipt then
    return nil
  end
  local last, filed, memo = string.match(receipt, "^(%d+) (%d+) (.*)")
  filed_at = tonumber(filed)
  if tonumber(number) <= tonumber(last) then
    return number == last and memo or ""
  end
end

-- Forgets up to `limit` silent senders, and returns how many.
function receipts.expire(limit)
  local old = require("lib.due")(keys.receipt_times, clock.ms - KEEP_MS, limit)
  if #old > 0 then
    redis.call("HDEL", keys.receipts, unpack(old))
    redis.call("ZREM", keys.receipt_times, unpack(old))
  end
  return #old
end

function receipts.file(sender, number, memo)
  if not filed_at or clock.ms - filed_at > REFILE_MS then
    filed_at = clock.ms
    redis.call("ZADD", keys.receipt_times, filed_at, sender)
    -- Each newcomer clears more than it adds, so receipts stay bounded with no worker running.
    receipts.expire(4)
  end
  redis.call("HSET", keys.receipts, sender, string.format("%s %d %s", number, filed_at, memo))
end

return receipts

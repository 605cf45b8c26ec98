-- Does one step of the upgrade from format 1: first all that Redis can do alone, and then the end. In between, the
-- client converts the windows through upgrade_window.lua.
--
-- The records of other jobs, their entries and all outcomes are valid in format 2 as they are, so a backlog costs
-- the upgrade almost nothing.
--
-- Args   only_if_unused     1 to leave a profile alone while processes of format 1 are at work on it
--        windows_scanned    the run id of the server on which the client has converted every window, or ""
-- Reply  stage              "in use", "keys", "results", "windows" or "done"
--        run_id             in the stage "windows"
-- Cost   O(STEP * log backlog)
local clock = require("core.clock")
local entries = require("jobs.lib.entries")
local format_1 = require("migrations.lib.format_1")
local leases = require("leases.lib.leases")
local outcomes = require("outcomes.lib.outcomes")
local profile = require("core.profile")
local server = require("core.server")
local util = require("core.util")
local workers = require("workers.lib.workers")

local STEP = 500

-- The workers that hold these leases stop their jobs when they meet the new format. Until the leases run out, they
-- count against the budget.
local function lease_record(holder)
  local token, started, worker, mark, entry = string.match(holder, "^(%d+) (%d+) (%S+) (%S+) (.*)")
  local state = entries.place(entry) == "*" and "slot" or mark == "!" and "ended" or "recalled"
  entry = entries.option(entry, "window") and format_1.window_entry(entry) or entry
  return table.concat({ token, state, "-", started, worker, 0, mark == "!" and "-" or mark, entry }, " ")
end

-- Each key moves to its new name, or is deleted if it has none. Fleet's ACL rules do not allow RENAME.
local MOVES = {
  { hash = keys.holders, to = keys.lease_records, convert = lease_record },
  { hash = keys.history, to = keys.attempts },
  { hash = keys.boxes, to = keys.buffers },
  { zset = keys.benched, to = keys.failed_trials },
  { zset = keys.parked, to = keys.unknown },
  { zset = keys.parked_tasks, to = keys.unknown_tasks },
  { zset = keys.parked_since, to = keys.unknown_since },
  { zset = keys.seats, to = keys.running },
  { zset = keys.box_times, to = keys.buffer_times },
  { zset = keys.box_expiry, to = keys.buffer_expiry },
  -- These describe processes of format 1, none of which can go on.
  { hash = keys.hungry },
  { hash = keys.receipts },
  { zset = keys.receipt_times },
  { hash = keys.orders },
  { hash = keys.workers },
  { zset = keys.worker_times },
  { zset = keys.idle },
  { zset = keys.domains },
  { zset = keys.waiters },
  { zset = keys.waiter_times },
}

-- Returns whether the key had anything left.
local function move_some(move)
  -- A field of `history` holds an error of up to 3 KB.
  local found = move.hash and redis.call("HRANDFIELD", move.hash, STEP / 2, "WITHVALUES")
    or redis.call("ZRANGE", move.zset, 0, STEP - 1, "WITHSCORES")
  local members, written = {}, {}
  for i = 1, #found, 2 do
    local member, value = found[i], move.convert and move.convert(found[i + 1]) or found[i + 1]
    members[#members + 1] = member
    written[i], written[i + 1] = move.hash and member or value, move.hash and value or member
  end
  if #members > 0 and move.to then
    redis.call(move.hash and "HSET" or "ZADD", move.to, unpack(written))
  end
  return #members > 0 and redis.call(move.hash and "HDEL" or "ZREM", move.hash or move.zset, unpack(members))
end

local function move_keys()
  for _, move in ipairs(MOVES) do
    if move_some(move) then
      return "keys"
    end
  end
  for _, field in ipairs(redis.call("HKEYS", keys.state)) do
    if string.find(field, "^parked:") then
      redis.call("HDEL", keys.state, field)
    end
  end
  redis.call("HSET", keys.state, "results:bytes", 0, "upgrade:counted", 0)
  return "results"
end

-- Format 1 kept no count of the memory that results take.
local function count_results()
  local counted, ids, bytes = tonumber(redis.call("HGET", keys.state, "upgrade:counted")), 0, 0
  for _, batch in ipairs(redis.call("ZRANGE", keys.expiry, counted, counted + STEP - 1)) do
    for _, id in ipairs(util.words(batch)) do
      local size = redis.call("HSTRLEN", keys.outcomes, id)
      ids, bytes = ids + 1, bytes + (size >= outcomes.LARGE and size or 0)
    end
    counted = counted + 1
    if ids >= 2 * STEP then
      break
    end
  end
  redis.call("HSET", keys.state, "upgrade:counted", counted,
    "results:bytes", string.format("%d", profile.counter("results:bytes") + bytes))
  return ids > 0 and "results" or "windows"
end

-- A cursor means nothing to another server, so a scan that a restart or a failover came into may have missed windows.
local function finish_if_scanned()
  reply.run_id = server.run_id()
  if args.windows_scanned ~= reply.run_id then
    return "windows"
  end
  leases.recount()
  return "done"
end

local function is_in_use()
  return workers.any_live() or redis.call("ZCOUNT", keys.leases, string.format("(%d", clock.ms), "+inf") > 0
end

local stage = format_1.stage()
if not stage and (profile.format ~= 1 or args.only_if_unused == "1" and is_in_use()) then
  reply.stage = profile.format == 1 and "in use" or "done"
  return reply
end

profile.begin()
if not stage then
  stage = "keys"
  redis.call("HSET", keys.state, "format", 2, "upgrade", stage)
  -- Workers of format 1 renew at once, and so find out.
  profile.publish("wake", "renew")
end
reply.stage = ({ keys = move_keys, results = count_results, windows = finish_if_scanned })[stage]()
redis.call("HSET", keys.state, "upgrade", reply.stage == "done" and stage or reply.stage)
profile.finish()
if reply.stage == "done" then
  redis.call("HDEL", keys.state, "upgrade", "upgrade:counted")
end
return reply

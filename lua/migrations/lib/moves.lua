-- Moves each key of format 1 to its new name, or deletes it if it has none. Fleet's ACL rules do not allow RENAME.
local entries = require("jobs.lib.entries")
local schedules = require("schedules.lib.schedules")

-- A field of `history` holds an error of up to 3 KB, and a member of `parked` a key of up to 6 KB.
local STEP = 250

local moves = {}

-- The state of a lease whose job has ended. An expired job waited in `unreported` with no time until its lease ended.
local function ended_state(id)
  if redis.call("ZSCORE", keys.unreported, id) ~= "inf" then
    return "ended"
  end
  redis.call("ZREM", keys.unreported, id)
  return "expired"
end

-- The workers that hold these leases stop their jobs when they meet the new format. Until the leases run out, they
-- count against the budget.
local function lease_record(id, holder)
  local token, started, worker, mark, entry = string.match(holder, "^(%d+) (%d+) (%S+) (%S+) (.*)")
  local state = entries.place(entry) == "*" and "slot" or mark == "!" and ended_state(id) or "recalled"
  return table.concat({ token, state, "-", started, worker, 0, mark == "!" and "-" or mark, entry }, " ")
end

-- A schedule was "<task> <when>", scored by its next tick. One that had none yet gets it from the next worker to start.
local function store_schedule(member, tick)
  if tick ~= "0" then
    local task, when = string.match(member, "^(%S+) (.*)")
    local state = schedules.new("!" .. task, 0)
    state.tick, state.when = tick + 0, when
    schedules.store(state, "")
    schedules.look_at(state.id, state.tick)
  end
end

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
  { zset = keys.schedules, convert = store_schedule },
  -- These describe processes of format 1, none of which can go on.
  { hash = keys.hungry },
  { zset = keys.wanted },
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
  local found = move.hash and redis.call("HRANDFIELD", move.hash, STEP, "WITHVALUES")
    or redis.call("ZRANGE", move.zset, 0, STEP - 1, "WITHSCORES")
  local members, written = {}, {}
  for i = 1, #found, 2 do
    local member, value = found[i], move.convert and move.convert(found[i], found[i + 1]) or found[i + 1]
    members[#members + 1] = member
    written[i], written[i + 1] = move.hash and member or value, move.hash and value or member
  end
  if #members > 0 and move.to then
    redis.call(move.hash and "HSET" or "ZADD", move.to, unpack(written))
  end
  return #members > 0 and redis.call(move.hash and "HDEL" or "ZREM", move.hash or move.zset, unpack(members))
end

-- Returns whether all keys have been moved.
function moves.step()
  for _, move in ipairs(MOVES) do
    if move_some(move) then
      return false
    end
  end
  return true
end

return moves

-- The messages that a profile has for other profiles, and for itself. `outbox` is a lexical set of batches:
--   <receiver> <stamp>\n<messages>
-- and a message is "<kind> <id> <length>\n<body>". messages.lua lists the kinds.
local profile = require("core.profile")
local util = require("core.util")

local MOST_MESSAGES = 100
local MOST_BYTES = 65536
local MOST_WAITING = 8
local MOST_LISTED = 100

local outbox = {}

-- The batches that are not written yet, and the last of them for each receiver.
local unwritten, last_for = {}, {}

local function written(kind, id, body)
  return string.format("%s %s %d\n", kind, id, #body) .. body
end

-- `weight` is for a message that takes longer to carry out than its size shows, in bytes.
function outbox.post(receiver, kind, id, body, weight)
  local batch = last_for[receiver]
  if not batch or #batch == MOST_MESSAGES or batch.bytes > MOST_BYTES then
    batch = { receiver = receiver, bytes = 0 }
    unwritten[#unwritten + 1], last_for[receiver] = batch, batch
    profile.before_finish = outbox.finish
  end
  batch[#batch + 1] = written(kind, id, body)
  batch.bytes = batch.bytes + (weight or #body)
end

function outbox.post_own(kind, id, body)
  outbox.post(profile.name(), kind, id, body)
end

function outbox.commit()
  for _, batch in ipairs(unwritten) do
    local head = string.format("%s %013x\n", batch.receiver, profile.stamps(1))
    redis.call("ZADD", keys.outbox, "0", head .. table.concat(batch))
  end
  unwritten, last_for = {}, {}
end

function outbox.first(receiver, count)
  return util.first(keys.outbox, receiver .. " ", count)
end

function outbox.is_backed_up(receiver)
  return receiver ~= profile.name() and util.count(keys.outbox, receiver .. " ") > MOST_WAITING
end

function outbox.stamp_of(batch)
  return string.match(batch, "^%S+ (%x+)")
end

-- It names no wider range, which could take in a batch that half a script brings back.
function outbox.delete(receiver, stamp)
  redis.call("ZREMRANGEBYLEX", keys.outbox, util.range(receiver .. " " .. stamp))
end

-- The profiles that there are messages for, joined by spaces; or false.
function outbox.receivers()
  local found, from = {}, "-"
  while #found < MOST_LISTED do
    local batch = redis.call("ZRANGEBYLEX", keys.outbox, from, "+", "LIMIT", "0", "1")[1]
    if not batch then
      break
    end
    found[#found + 1] = string.match(batch, "^[^ ]+")
    from = "(" .. found[#found] .. " \255"
  end
  return found[1] and table.concat(found, " ") or false
end

-- Ends a script that has posted messages. Unless the script's caller relays them, a worker is told to.
--
-- Reply  outbox          the profiles that there are messages for, joined by spaces
--        relay_is_told   set if a worker has heard of them
function outbox.finish()
  outbox.commit()
  profile.before_finish, reply.outbox = false, outbox.receivers()
  local worker = reply.outbox and not profile.caller_relays and redis.call("ZREVRANGE", keys.worker_times, "0", "0")[1]
  reply.relay_is_told = worker and profile.publish("wake:" .. worker, "outbox " .. reply.outbox) > 0 or false
end

-- Splits a batch into runs of one kind. Each has its `kind`, `ids` and `bodies`.
function outbox.read(batch)
  local runs, run, at = {}, {}, string.find(batch, "\n", 1, true) + 1
  while at <= #batch do
    local kind, id, length, start = string.match(batch, "^([^ ]+) ([^ ]+) (%d+)\n()", at)
    if kind ~= run.kind then
      run = { kind = kind, ids = {}, bodies = {} }
      runs[#runs + 1] = run
    end
    local count = #run.ids + 1
    at = start + length
    run.ids[count], run.bodies[count] = id, string.sub(batch, start, at - 1)
  end
  return runs
end

-- Takes the messages out of a batch that are not wanted. The function is given each one's kind, id and body.
function outbox.filter(batch, is_wanted)
  local kept = { string.match(batch, "^[^\n]*\n") }
  for _, run in ipairs(outbox.read(batch)) do
    for i, id in ipairs(run.ids) do
      kept[#kept + 1] = is_wanted(run.kind, id, run.bodies[i]) and written(run.kind, id, run.bodies[i]) or nil
    end
  end
  local rest = table.concat(kept)
  if rest ~= batch then
    redis.call("ZADD", keys.outbox, "0", rest)
    redis.call("ZREM", keys.outbox, batch)
  end
end

return outbox

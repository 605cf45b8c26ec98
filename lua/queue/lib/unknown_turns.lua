-- The turns of the jobs in unknown.lua. A job that is set aside had come to the head of the line. If it then came back
-- at the end, the workers that cannot run it might be the ones to reach it every time.
--
-- So each group keeps a turn for each of its subqueues, and the subqueue has that turn again when a job returns. They
-- are stored like those of turns.lua, as if "<group> <domain>" were a domain. Here that is called a line.
local entries = require("jobs.lib.entries")
local profile = require("core.profile")
local util = require("core.util")

local unknown_turns = {}

function unknown_turns.is_line(domain)
  return string.find(domain, " ", 1, true) ~= nil
end

-- Brings a subqueue's turn up to date with its first job. It keeps its place unless it `is_used`, and moves up to the
-- place of `other`, a turn or an entry, if that is earlier.
function unknown_turns.update(line, key, other, is_used)
  local name = entries.subqueue(line, key)
  local old, head = redis.call("HGET", keys.turn_of, name), util.first(keys.unknown, name, 1)[1]
  local turn = false
  if head then
    local stamp = old and not is_used and entries.stamp(old) or profile.stamps(1)
    stamp = other and math.min(stamp, entries.stamp(other)) or stamp
    turn = string.format("%s/%s%013x %s", line, string.sub(head, #name + 1, #name + 2), stamp, key)
  end
  if turn == old then
    return
  elseif turn then
    redis.call("ZADD", keys.turns, 0, turn)
    redis.call("HSET", keys.turn_of, name, turn)
  else
    redis.call("HDEL", keys.turn_of, name)
  end
  if old then
    redis.call("ZREM", keys.turns, old)
  end
end

-- Iterates over a line's turns in order, with the key of each. It also finds those that are made meanwhile.
function unknown_turns.each(line)
  local from, to = util.range(line .. "/")
  return function()
    local turn = redis.call("ZRANGEBYLEX", keys.turns, from, to, "LIMIT", 0, 1)[1]
    if turn then
      from = "(" .. turn
      return string.match(turn, "^%S+ (%S+ (.*))")
    end
  end
end

return unknown_turns

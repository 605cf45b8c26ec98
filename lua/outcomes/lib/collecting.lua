-- Reads the outcomes that callers wait for, as collect.lua describes. `attend` is called with the id of each job that
-- has none. It returns how many bytes of reading its work was worth, or nil to give the whole reply up.
local keys = require("lib.keys")
local readable = require("lib.readable")

local MAX_BYTES = 8388608

return function(attend)
  local largest, reply, work, sent = tonumber(ARGV[1]), {}, 0, 0
  for i = 1, #ARGV - 1 do
    local id = ARGV[i + 1]
    local size = redis.call("HSTRLEN", keys.outcomes, id)
    local attended = size > 0 and 0 or attend(id)
    if not attended then
      return false
    elseif largest > 0 and size > largest then
      reply[i] = 2
    elseif size > 0 or attended > 0 and redis.call("HEXISTS", keys.outcomes, id) == 1 then
      reply[i], sent = readable(id) or 0, sent + size
    else
      reply[i] = redis.call("HEXISTS", keys.jobs, id)
    end
    work = work + attended
    if work + sent > MAX_BYTES or largest > 0 and sent > 8 * largest then
      break
    end
  end
  return reply
end

-- Schedules are named "<task> <when>", and a task has one at most.
local schedules = {}

function schedules.of_same_task(schedule)
  local task = string.match(schedule, "^%S+")
  for _, other in ipairs(redis.call("ZRANGE", keys.schedules, 0, -1)) do
    if string.match(other, "^%S+") == task then
      return other
    end
  end
end

-- Replaces the task's schedule, unless it is this one already, which then keeps its next tick.
function schedules.declare(schedule)
  local other = schedules.of_same_task(schedule)
  if other ~= schedule then
    redis.call("ZADD", keys.schedules, 0, schedule)
    redis.call("ZREM", keys.schedules, other or "")
  end
end

return schedules

-- Reads a page of the keys that have unfinished jobs, and describes those of the page that have the most.
--
-- Args   cursor    "0" at first
--        limit     how many to describe
-- Reply  cursor    the next; "0" after the last
--        total     how many keys have unfinished jobs
--        seen      how many of them this page had
--        found     for each key: its name, its unfinished and its running jobs, its budget and its rate with "" for
--                  none, 1 if a limit holds its jobs back, and the ms for which it is throttled
-- Cost   O(PAGE * log PAGE + limit * log keys)
local key_limits = require("admission.lib.key_limits")
local key_times = require("admission.lib.key_times")
local script = require("core.script")
local util = require("core.util")

local PAGE = 1000

-- Under a budget of 1, a job that waits for its retry counts against its key too; see key_counts.hold_order.
local function running_jobs(key)
  local prefix = "key/" .. key .. "/"
  local count = util.count(keys.running, prefix)
  local only_id = count == 1 and string.sub(util.first(keys.running, prefix, 1)[1], #prefix + 1)
  return only_id and not redis.call("ZSCORE", keys.leases, only_id) and 0 or count
end

return script.read(function()
  local cursor, fields = unpack(redis.call("HSCAN", keys.key_jobs, args.cursor, "COUNT", PAGE))
  local page, found = {}, {}
  for i = 1, #fields, 2 do
    page[#page + 1] = { fields[i], tonumber(fields[i + 1]) }
  end
  table.sort(page, function(a, b)
    return a[2] > b[2]
  end)
  for i = 1, math.min(#page, tonumber(args.limit)) do
    local key, jobs = unpack(page[i])
    found[i] = {
      key, jobs, running_jobs(key), tostring(key_limits.budget(key) or ""), tostring(key_limits.rate(key) or ""),
      math.min(util.count(keys.blocked, key .. "/"), 1), key_times.throttled_ms(key),
    }
  end
  reply.cursor, reply.total, reply.seen, reply.found = cursor, redis.call("HLEN", keys.key_jobs), #page, found
end)

-- What repair.lua checks of buffers, windows and items, once the jobs' records have been checked.
local buffers = require("windows.lib.buffers")
local items = require("windows.lib.items")
local records = require("jobs.lib.records")
local util = require("core.util")

local window_checks = {}

local function is_buffer(name)
  return buffers.open(name).is_stored
end

-- A link that its buffer does not list is saved as an empty buffer, which deletes it.
local function check_buffer(name)
  local buffer = buffers.open(name)
  if buffer.leads_to and util.set(buffers.open(buffer.leads_to).links)[buffer.task] then
    return
  elseif buffer.job and not records.is_unfinished(buffer.job) and not util.has(keys.lease_records, buffer.job) then
    buffer.job = nil
  end
  buffers.save(buffer)
end

local function recount(most)
  if redis.call("HLEN", keys.buffers) > most then
    return
  end
  local waiting, open_jobs = 0, 0
  for _, name in ipairs(redis.call("HKEYS", keys.buffers)) do
    local buffer = buffers.open(name)
    local is_open = buffer.job and records.is_unfinished(buffer.job) and not util.has(keys.windows, buffer.job)
    waiting, open_jobs = waiting + buffer.next - buffer.first, open_jobs + (is_open and 1 or 0)
  end
  redis.call("HSET", keys.state, "windows:items", waiting, "windows:open_jobs", open_jobs)
end

local function is_item_needed(field)
  local name, number = string.match(field, "^(.*)/(%d+)$")
  local buffer = buffers.open(name)
  number = tonumber(number)
  return buffer.kept <= number and number < buffer.next
    or number < items.needed_until(name, items.range(name, number + 1, 0, ""))
end

-- The counts are made afresh if there are no more buffers than `most_to_recount`.
function window_checks.all(most_to_recount)
  return {
    { hash = keys.windows, keep = function(id)
      return util.has(keys.jobs, id)
    end },
    { zset = keys.window_deletions, keep = function() end },
    { zset = keys.window_ranges, keep = function(range)
      return redis.call("HGET", keys.windows, (select(4, items.read_range(range)))) == range
    end },
    { hash = keys.buffers, visit = check_buffer, last = function()
      recount(most_to_recount)
    end },
    { zset = keys.buffer_times, keep = is_buffer },
    { zset = keys.buffer_expiry, keep = is_buffer },
    { zset = keys.stuck, keep = function(name)
      return buffers.open(name).job
    end },
    { hash = keys.items, keep = is_item_needed },
  }
end

return window_checks

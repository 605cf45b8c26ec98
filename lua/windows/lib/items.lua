-- The items of windows. Each is a field "<buffer>/<number>" of `items`, and is never copied or changed:
--   <added at>[<a JSON object with its headers>\n] <the item>
-- A large one has ":<the name of its blob>" in place of " <the item>". The client writes all that follows the time.
--
-- An item is kept while its buffer or a window needs it. A window needs a range of numbers, which it lists in
-- `window_ranges` as "<buffer>/<first> <end> <id>". Windows of one buffer may overlap, and both ends of their ranges
-- rise from one to the next.
local blobs = require("core.blobs")
local clock = require("core.clock")
local util = require("core.util")

local items = {}

function items.field(name, number)
  return string.format("%s/%d", name, number)
end

-- `labels` gives the place of each payload in its request, by which blobs.lua knows its upload.
function items.store(name, first, payloads, labels)
  local fields, now = {}, string.format("%d", clock.ms)
  for i, payload in ipairs(payloads) do
    local field = items.field(name, first + i - 1)
    blobs.attach(labels[i], "item " .. field)
    fields[2 * i - 1], fields[2 * i] = field, now .. payload
  end
  redis.call("HSET", keys.items, unpack(fields))
end

function items.size(name, number)
  local field = items.field(name, number)
  return redis.call("HSTRLEN", keys.items, field) + blobs.size("item " .. field)
end

function items.added_ms(name, number)
  return tonumber(string.match(redis.call("HGET", keys.items, items.field(name, number)) or "", "^%d+"))
end

function items.range(name, first, last, id)
  return string.format("%s/%013x %013x %s", name, first, last, id)
end

-- The buffer's name, the first number, the number after the last, and the id of the window.
function items.read_range(range)
  local name, first, last, id = string.match(range, "^(.*)/(%x+) (%x+) (%S+)$")
  return name, tonumber(first, 16), tonumber(last, 16), id
end

-- Where the last of a buffer's ranges ends, of those that sort before `bound` if that is given; or 0.
function items.needed_until(name, bound)
  local low, high = util.range(name .. "/")
  local range = redis.call("ZREVRANGEBYLEX", keys.window_ranges, bound and "(" .. bound or high, low, "LIMIT", 0, 1)[1]
  return range and select(3, items.read_range(range)) or 0
end

-- Where the first of a buffer's ranges after this one begins.
function items.needed_from(name, range)
  local _, high = util.range(name .. "/")
  local following = redis.call("ZRANGEBYLEX", keys.window_ranges, "(" .. range, high, "LIMIT", 0, 1)[1]
  return following and select(2, items.read_range(following)) or math.huge
end

-- Deletes the items from the number `first` until the one before `last`.
function items.delete(name, first, last)
  local fields = {}
  for number = first, last - 1 do
    fields[#fields + 1] = items.field(name, number)
  end
  if #fields > 0 then
    redis.call("HDEL", keys.items, unpack(fields))
    blobs.delete("item", fields)
  end
end

return items

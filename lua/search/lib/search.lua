-- One bounded step through a list of jobs. It reads `args.which`, the name of a list in sources.lua, and
-- `args.position`, which is "" at first, and otherwise "<the number of a source> <a place in it>".
--
-- No place is a rank, so a job that stays in its list is found however many others come and go between two steps.
local clock = require("core.clock")
local entries = require("jobs.lib.entries")
local filters = require("search.lib.filters")
local outcomes = require("outcomes.lib.outcomes")
local records = require("jobs.lib.records")
local sources = require("search.lib.sources")
local util = require("core.util")

-- A step stops once it has looked at this many jobs, or read this much.
local MOST_JOBS = 1000
local MOST_BYTES = 1500000
-- A record may have 32 KB of arguments.
local SCAN_COUNT = 32
local ENDED_COUNT = 100
local WAITING_COUNT = 250

local search = {}

local ids, looked_at, most_found = {}, 0, 0
-- Where the batch or the scan that was read last begins. Neither is ever read in part.
local last_place

local function has_done_enough()
  return #ids >= most_found or looked_at >= MOST_JOBS or filters.bytes >= MOST_BYTES
end

local function bound(stamp)
  return stamp == math.huge and "+inf" or string.format("%d", stamp)
end

local function read_batch(source, member)
  -- Sweeping may lag behind the time at which outcomes are gone.
  local ends = source.ended == keys.finished and redis.call("ZSCORE", keys.expiry, member)
  local batch = ends and ends + 0 <= clock.ms and {} or util.words(member)
  for at = #batch, 1, -1 do
    ids[#ids + 1] = filters.pass_ended(batch[at], source.state) and batch[at] or nil
  end
  looked_at, filters.bytes = looked_at + math.max(1, #batch), filters.bytes + #member
end

-- Each of these readers takes a place, and returns the next, or nil at the end of the source.

-- The place is the first stamp to read. No two batches have the same.
local function read_ended(source, place, is_oldest_first)
  local from = place ~= "" and place or bound(is_oldest_first and filters.since or filters.until_stamp)
  local found = redis.call(is_oldest_first and "ZRANGEBYSCORE" or "ZREVRANGEBYSCORE", source.ended, from,
    bound(is_oldest_first and filters.until_stamp or filters.since), "LIMIT", 0, ENDED_COUNT)
  local state, summaries = source.state, source.ended == keys.dead and filters.read_summaries(found, source.state)
  for i, member in ipairs(found) do
    if summaries then
      ids[#ids + 1], looked_at = filters.pass_ended(member, state, summaries[i]) and member or nil, looked_at + 1
    else
      read_batch(source, member)
    end
    if i == ENDED_COUNT or has_done_enough() then
      local stamp, has_more = redis.call("ZSCORE", source.ended, member) + 0, i == ENDED_COUNT or i < #found
      last_place = bound(stamp)
      return has_more and bound(stamp + (is_oldest_first and 1 or -1)) or nil
    end
  end
end

-- Lua's own comparison follows the server's locale, and a sorted set's does not.
local function sorts_after(text, other)
  local at = 1
  while at <= #other and string.byte(text, at) == string.byte(other, at) do
    at = at + 1
  end
  return (string.byte(text, at) or -1) > (string.byte(other, at) or -1)
end

-- The rank of the first entry after this place, whose own entry may be gone.
local function rank_after(key, place)
  local score, words = string.match(place, "^(%S+) (.*)")
  local low, high = redis.call("ZCOUNT", key, "-inf", "(" .. score), redis.call("ZCOUNT", key, "-inf", score)
  while low < high do
    local middle = math.floor((low + high) / 2)
    if sorts_after(string.match(redis.call("ZRANGE", key, middle, middle)[1], "^%S+ %S*"), words) then
      high = middle
    else
      low = middle + 1
    end
  end
  return low
end

-- The place is the score and the first two words of the last entry that was read. The steps of a flow share the first.
local function read_waiting(source, place)
  local rank = place == "" and 0 or rank_after(source.waiting, place)
  for i, entry in ipairs(redis.call("ZRANGE", source.waiting, rank, rank + WAITING_COUNT - 1)) do
    local id = entries.read(entry)
    ids[#ids + 1] = id and filters.pass_unfinished(id, entry) and id or nil
    looked_at, filters.bytes = looked_at + 1, filters.bytes + #entry
    if i == WAITING_COUNT or has_done_enough() then
      local has_more = rank + i < redis.call("ZCARD", source.waiting)
      return has_more and redis.call("ZSCORE", source.waiting, entry) .. " " .. string.match(entry, "^%S+ %S*") or nil
    end
  end
end

-- The place is the cursor of a scan.
local function read_scanned(source, place)
  last_place = place
  local cursor, found = unpack(redis.call("HSCAN", source.scanned, place == "" and "0" or place, "COUNT", SCAN_COUNT))
  for i = 1, #found, 2 do
    local id, entry = found[i], source.entry_of(found[i], found[i + 1])
    ids[#ids + 1] = entry and filters.pass_unfinished(id, entry) and id or nil
    filters.bytes = filters.bytes + #found[i + 1]
  end
  looked_at = looked_at + math.max(SCAN_COUNT, #found / 2)
  return cursor ~= "0" and cursor or nil
end

local function has_ended_in(source, id)
  local outcome = outcomes.readable(id)
  local stamp = outcome and (redis.call("ZSCORE", source.ended, id)
    or source.ended == keys.finished and string.match(outcome, "^%d+") * 1000)
  return stamp and stamp + 0 >= filters.since and stamp + 0 <= filters.until_stamp
    and filters.pass_ended(id, source.state)
end

local function is_in(source, id)
  if source.ended then
    return has_ended_in(source, id)
  elseif source.waiting then
    local entry = records.read(id)
    return entry and redis.call("ZSCORE", source.waiting, entry) and filters.pass_unfinished(id, entry)
  end
  local value = redis.call("HGET", source.scanned, id)
  local entry = value and source.entry_of(id, value)
  return entry and filters.pass_unfinished(id, entry)
end

-- It passes over those that are empty, so that the last page of a list seldom has a cursor.
local function next_source(listed, number)
  repeat
    number = number + 1
    local source = listed[number]
  until not source or redis.call("EXISTS", source.ended or source.waiting or source.scanned) == 1
  return number
end

-- Returns the ids that it found, and the position of the next step, unless this was the last. Jobs that have ended come
-- newest first by default. It may find more than `most`. Then it also returns a position from which a step finds those
-- again, and none but those of the same batch or scan before them.
function search.step(most, is_oldest_first)
  local listed = sources.of(args.which)
  if filters.id then
    for _, source in ipairs(listed) do
      if is_in(source, filters.id) then
        return { filters.id }
      end
    end
    return {}
  end
  local number, place = string.match(args.position, "^(%d+) (.*)")
  local last_number
  number, place, most_found = tonumber(number or 1), place or "", most
  while listed[number] and not has_done_enough() do
    local source = listed[number]
    local read = source.ended and read_ended or source.waiting and read_waiting or read_scanned
    last_number, place = number, read(source, place, is_oldest_first)
    if not place then
      number, place = next_source(listed, number), ""
    end
  end
  return ids, listed[number] and number .. " " .. place or false, #ids > most and last_number .. " " .. last_place
end

return search

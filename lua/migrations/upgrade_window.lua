-- Converts one window of format 1, whose items were copied into its record. The client takes that apart, and sends
-- the items in as many calls as it takes. They go into a buffer of the window's own, "<task>/<key>@<id>".
--
-- Args   entry      as it was
--        first      the number of the first of these items, from 0
--        count      how many items it has in all, or 0 if it has not taken any yet
--        overlap, bytes
--        uploads    blobs of items, by their place in the list, from 1; see blobs.lua
-- Lists  payloads
-- Cost   O(items)
local blobs = require("core.blobs")
local entries = require("jobs.lib.entries")
local format_1 = require("migrations.lib.format_1")
local items = require("windows.lib.items")
local leases = require("leases.lib.leases")
local profile = require("core.profile")
local util = require("core.util")
local windows = require("windows.lib.windows")

local old, payloads, first, count = args.entry, lists.payloads, tonumber(args.first), tonumber(args.count)
local new, id, task = format_1.window_entry(old), entries.read(old)
local name = task .. "/" .. select(2, entries.place(old)) .. "@" .. id

local function replace(key, before, after)
  local score = redis.call("ZSCORE", key, before)
  if score then
    redis.call("ZADD", key, score, after)
    redis.call("ZREM", key, before)
  end
end

local function replace_entry()
  for _, key in ipairs({ keys.queue, keys.arrivals, keys.delayed, keys.failed_trials, keys.unknown_since }) do
    replace(key, old, new)
  end
  replace(keys.unknown, task .. " " .. old, task .. " " .. new)
  local lease = leases.find(id)
  if lease then
    leases.update(lease, "entry", new)
  end
end

local function convert()
  -- Another client may have converted it, and it may even have run since.
  if format_1.stage() ~= "windows" or util.has(keys.windows, id) then
    return reply
  end
  profile.begin()
  local places = {}
  for i = 1, #payloads do
    places[i] = i
  end
  -- An earlier try may have stored some of these already, and their blobs would lose their owners.
  items.delete(name, first, first + #payloads)
  if #payloads > 0 then
    items.store(name, first, payloads, places)
  end
  if first + #payloads == count then
    replace_entry()
    if count == 0 then
      redis.call("HSET", keys.jobs, id, new .. "\n")
    else
      windows.store(new, {
        buffer = name, first = 0, count = count, overlap = args.overlap + 0, bytes = args.bytes + 0,
      })
    end
  end
  profile.finish()
  return reply
end

return args.uploads == "" and convert() or blobs.with_uploads(convert)

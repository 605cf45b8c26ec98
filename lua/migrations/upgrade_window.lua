-- Converts one window of format 1, whose items were copied into its record. The client takes that apart, and sends
-- the items in as many calls as it takes. They go into a buffer of the window's own, "<task>/<key>@<id>".
--
-- Args   entry      as it was
--        first      the number of the first of these items, from 0
--        count      how many items it has in all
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
local id, task = entries.read(old)
-- A dead letter lost the option when it was queued again. Format 2 takes any value for it.
local new = entries.option(old, "window") and old or old .. " window=1"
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
  if not format_1.stage() or util.has(keys.windows, id) then
    return reply
  end
  profile.begin()
  local places = {}
  for i = 1, #payloads do
    places[i] = i
  end
  -- Every client divides a window in the same way. So if an earlier call stored the first of these, it stored them all.
  if not util.has(keys.items, items.field(name, first)) then
    items.store(name, first, payloads, places)
  end
  if first + #payloads == count then
    if new ~= old then
      replace_entry()
    end
    windows.store(new, { buffer = name, first = 0, count = count, overlap = args.overlap + 0, bytes = args.bytes + 0 })
  end
  profile.finish()
  return reply
end

return args.uploads == "" and convert() or blobs.with_uploads(convert)

-- Adds a chunk of items to a running job's stream, and tells the task where its readers are. The first write of a run
-- replaces the items of any earlier one. Items are named by their positions, so a repeat adds nothing.
--
-- Args   id, token
--        first, count   the position of the chunk's first item, and how many it has, which may be 0
--        data           the items, unless they are in a blob
--        blob, uploads  its name, or ""; see blobs.lua
--        keep_from      the chunks that begin before this position are deleted
--        waits          1 if the task wants a message when a reader comes, goes or moves on
--        ending         "" while the generator runs; then "closed", or "in_result" if its result will have all items
--        in_message     1 if readers may get a small chunk in the message, as "<token> <first> <data>"
-- Reply  refused        why the task must stop: "cancelled", "deadline" or "lease lost"
--        is_full        set if nothing was done, since Redis is full and the chunk has no reader
--        taken, has_reader, owned   see streams.lua
-- Cost   O(log chunks), and a bounded deletion
local blobs = require("core.blobs")
local chunks = require("streams.lib.chunks")
local entries = require("jobs.lib.entries")
local leases = require("leases.lib.leases")
local memory = require("outcomes.lib.memory")
local profile = require("core.profile")
local script = require("core.script")
local server = require("core.server")
local spare_items = require("streams.lib.spare_items")
local streams = require("streams.lib.streams")

-- A message carries a chunk of up to this size, and a full Redis takes any such chunk.
local SMALL = 4096
-- It takes larger ones until the profile's streams have this much for each lease. That is more than a task may be ahead
-- by, so one that is turned away never waits only for others that were.
local BYTES_WHEN_FULL = 2097152

-- Running jobs must be able to end, or a queue that has filled Redis would never drain.
local function has_room(stream)
  local is_repeat = stream.run == args.token and args.first + 0 < stream.count
  return #args.data <= SMALL or stream.has_reader or is_repeat or not server.is_full()
    or profile.counter("streams:bytes") < BYTES_WHEN_FULL * redis.call("HLEN", keys.lease_records)
end

local function start_run(earlier, lease)
  local stream = streams.new()
  stream.run, stream.has_reader, stream.owned = args.token, earlier.has_reader, earlier.owned
  stream.task, stream.restarted = select(2, entries.read(lease.entry)), earlier.restarted or earlier.given
  if earlier.run ~= "" then
    streams.drop_items(args.id, earlier)
  end
  return stream
end

local function write()
  local lease = leases.find(args.id)
  if not lease or lease.token ~= args.token then
    reply.refused = "lease lost"
    return
  elseif not lease.has_job then
    reply.refused = lease.state == "expired" and "deadline" or "cancelled"
    return
  end
  local stream = streams.find(args.id) or streams.new()
  if not has_room(stream) then
    reply.is_full = true
    return
  end
  profile.begin()
  local is_new_run, following = stream.run ~= args.token, args.first + args.count
  stream = is_new_run and start_run(stream, lease) or stream
  local prefix, has_news = streams.prefix(args.id, stream), following > stream.count and args.count ~= "0"
  stream.count, stream.waits = math.max(stream.count, following), args.waits == "1" or nil
  stream.closed, stream.in_result = stream.closed or args.ending ~= "" or nil,
    stream.in_result or args.ending == "in_result" or nil
  streams.store(args.id, stream)
  local size = has_news and chunks.add(prefix, args.first + 0, args.count, args.data, args.blob) or 0
  -- As for outcomes, memory is looked at about once in 256 KiB.
  local reviews = profile.write_number * 631 % 1021 < size / 256
  if reviews then
    memory.review()
    spare_items.drop_if_short()
  end
  if stream.in_result and not stream.has_reader then
    streams.drop_items(args.id, stream)
  elseif args.keep_from ~= "0" then
    chunks.delete_before(prefix, args.keep_from + 0)
  end
  if is_new_run or stream.closed or reviews then
    chunks.delete_listed()
  end
  if has_news and args.in_message == "1" and stream.has_reader and args.blob == "" and #args.data <= SMALL then
    profile.publish("items:" .. args.id, args.token .. " " .. args.first .. " " .. args.data)
  elseif has_news or is_new_run or stream.waits then
    profile.publish("items:" .. args.id, "")
  end
  reply.taken, reply.has_reader, reply.owned = stream.taken, stream.has_reader or false, stream.owned or false
end

if args.uploads ~= "" then
  return blobs.with_uploads(function()
    return script.run(write)
  end)
end
return script.run(write)

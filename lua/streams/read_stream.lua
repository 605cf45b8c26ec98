-- Notes where a reader of a job's stream is, and gives it the items that follow. Reading deletes nothing while the job
-- runs, so a repeat gives the same items.
--
-- Args   id
--        run        that of the items which the reader has had, or ""
--        taken      how many items it is done with
--        from       the position to read from, or "" for no items
--        owned      1 from the caller of task.stream()
--        leaves     1 if it has stopped reading
-- Reply  found      set unless there is no such job
--        broken     set if the reader's position is in a run that has been given up
--        run        "" if there are no items that may be read
--        task, count, closed, in_result, waits   see streams.lua
--        running, ended                          of the job
--        chunks     see chunks.read
-- Cost   O(log chunks), and a bounded read
local chunks = require("streams.lib.chunks")
local leases = require("leases.lib.leases")
local outcomes = require("outcomes.lib.outcomes")
local profile = require("core.profile")
local script = require("core.script")
local streams = require("streams.lib.streams")
local util = require("core.util")

-- Whether the stored run is still the job's last, given how the job has ended or else its lease.
local function is_current(stream, state, lease)
  if state then
    return state ~= "succeeded" or stream.closed
  end
  return lease and lease.token == stream.run
end

-- A reader that begins at a position cannot say which run that is from.
local function is_broken(stream, run)
  if args.run ~= "" then
    return args.run ~= run
  end
  return args.taken ~= "0" and (stream.restarted or stream.given and run == "")
end

local function note_reader(stream, taken)
  local has_reader, owned = args.leaves == "0" or stream.owned, stream.owned or args.owned == "1" or nil
  local has_moved = taken > stream.taken or has_reader ~= stream.has_reader or owned ~= stream.owned
  stream.taken, stream.has_reader, stream.owned = math.max(stream.taken, taken), has_reader, owned
  if stream.waits and (has_moved or args.leaves == "1") then
    stream.waits = nil
    profile.publish("readers:" .. args.id, "")
  end
  return has_moved
end

-- Items are of no more use if the result has them all, or if the caller of task.stream() has finished.
local function drop_if_read(stream, state)
  local is_done = args.leaves == "1" or (tonumber(args.from) or -1) >= stream.count
  if is_done and (args.owned == "1" or state == "succeeded" and stream.in_result) then
    profile.begin()
    streams.drop_items(args.id, stream)
    chunks.delete_listed()
  end
end

return script.run(function()
  local lease = leases.find(args.id)
  reply.running = lease and lease.has_job or false
  local outcome = not reply.running and outcomes.readable(args.id)
  local state = outcome and outcomes.state(outcome)
  if not (reply.running or state or util.has(keys.jobs, args.id) and not util.has(keys.outcomes, args.id)) then
    return
  end
  local stored = streams.find(args.id)
  local stream = stored or streams.new()
  local run = is_current(stream, state, lease) and stream.run or ""
  reply.found, reply.run, reply.ended = true, run, state and true or false
  reply.broken = is_broken(stream, run) or false
  if state and not stored or reply.broken and args.leaves == "0" then
    return
  end
  local has_changed = note_reader(stream, run ~= "" and not reply.broken and args.taken + 0 or 0)
  if run ~= "" then
    reply.chunks = args.from ~= "" and chunks.read(streams.prefix(args.id, stream), args.from + 0)
    if reply.chunks and reply.chunks[1] and not stream.given then
      stream.given, has_changed = true, true
    end
    reply.task, reply.count, reply.closed = stream.task, stream.count, stream.closed or false
    reply.in_result, reply.waits = stream.in_result or false, stream.waits or false
  end
  if has_changed then
    profile.begin()
    streams.store(args.id, stream)
  end
  if state then
    drop_if_read(stream, state)
  end
end)

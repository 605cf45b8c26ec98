-- The state of a job's stream, which lasts until its outcome is forgotten. It is JSON, and most fields may be absent:
--   run          the token of the lease under which the items were yielded; "" before the first write
--   task
--   count        how many items that run has written. Positions count from 0.
--   closed       the generator has ended
--   in_result    all its items are in the job's result too
--   waits        the task waits to hear of a reader
--   taken        the position of the reader that is furthest on
--   has_reader
--   owned        the reader is the caller of task.stream()
--   given        a reader has been given items of this run
--   restarted    a reader has been given items of an earlier run
-- The task works out from these how far it may go, and which items to delete.
local streams = {}

function streams.find(id)
  local stored = redis.call("HGET", keys.streams, id)
  return stored and cjson.decode(stored) or nil
end

function streams.new()
  return { run = "", count = 0, taken = 0 }
end

function streams.store(id, stream)
  redis.call("HSET", keys.streams, id, cjson.encode(stream))
end

-- What the names of a run's chunks start with.
function streams.prefix(id, stream)
  return id .. " " .. stream.run .. " "
end

-- Lists the run's chunks for chunks.delete_listed, since there can be too many for one script.
function streams.drop_items(id, stream)
  redis.call("ZADD", keys.stream_deletions, 0, streams.prefix(id, stream))
end

-- Takes the ids of any jobs.
function streams.forget(ids)
  for i, stored in ipairs(redis.call("HMGET", keys.streams, unpack(ids))) do
    if stored then
      streams.drop_items(ids[i], cjson.decode(stored))
      redis.call("HDEL", keys.streams, ids[i])
    end
  end
end

return streams

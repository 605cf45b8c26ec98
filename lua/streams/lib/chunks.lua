-- A chunk is the items that one request has written. Its name is "<id> <run> <first position, in hex> <count>", so
-- `stream_chunks` has a run's chunks in order. `stream_data` has " <the items>", or ":<the name of their blob>".
-- `streams:bytes` counts the memory that they take, for memory.lua.
local blobs = require("core.blobs")
local profile = require("core.profile")
local util = require("core.util")

-- A read stops at any of these.
local MOST_READ, MOST_BYTES, MOST_BLOB_BYTES = 256, 131072, 1048576
-- One script deletes no more chunks than a default buffer and its history can have, or than so many bytes.
local MOST_DELETED, MOST_DELETED_BYTES = 2100, 33554432
-- About what Redis spends on a chunk beside its items.
local OVERHEAD = 200

local chunks = {}

local function at(prefix, position)
  return string.format("%s%012x", prefix, position)
end

-- Returns the chunk's size.
function chunks.add(prefix, first, count, data, blob)
  local name = at(prefix, first) .. " " .. count
  redis.call("ZADD", keys.stream_chunks, 0, name)
  local stored = blob ~= "" and ":" .. blob or " " .. data
  redis.call("HSET", keys.stream_data, name, stored)
  local size = OVERHEAD + #stored + (blob ~= "" and blobs.attach("items", "chunk " .. name) or 0)
  profile.add_to("streams:bytes", size)
  return size
end

-- The chunks that follow each other from the one that has this position, as a flat list of first positions and data.
function chunks.read(prefix, position)
  local low, high = util.range(prefix)
  local from = redis.call("ZREVRANGEBYLEX", keys.stream_chunks, "(" .. at(prefix, position + 1), low, "LIMIT", 0, 1)[1]
  local names = from and redis.call("ZRANGEBYLEX", keys.stream_chunks, "[" .. from, high, "LIMIT", 0, MOST_READ)
  local found, bytes, blob_bytes = {}, 0, 0
  for _, name in ipairs(names or {}) do
    local hex, count = string.match(name, "(%x+) (%d+)$")
    local first = tonumber(hex, 16)
    if first + count > position then
      local data = first <= position and redis.call("HGET", keys.stream_data, name)
      if not data then
        break
      end
      found[#found + 1], found[#found + 2], position, bytes = first, data, first + count, bytes + #data
      blob_bytes = blob_bytes + (string.sub(data, 1, 1) == ":" and blobs.size("chunk " .. name) or 0)
      if bytes >= MOST_BYTES or blob_bytes >= MOST_BLOB_BYTES then
        break
      end
    end
  end
  return found
end

local left, bytes_left = MOST_DELETED, MOST_DELETED_BYTES

-- Returns whether it has deleted all of the range.
local function delete(low, high)
  local found, names = redis.call("ZRANGEBYLEX", keys.stream_chunks, low, high, "LIMIT", 0, left), {}
  local has_blobs = found[1] and redis.call("EXISTS", keys.blob_links) == 1
  local bytes = 0
  while #names < #found and bytes < bytes_left do
    local name = found[#names + 1]
    names[#names + 1] = name
    bytes = bytes + OVERHEAD + redis.call("HSTRLEN", keys.stream_data, name)
      + (has_blobs and blobs.size("chunk " .. name) or 0)
  end
  if names[1] then
    blobs.delete("chunk", names)
    redis.call("HDEL", keys.stream_data, unpack(names))
    redis.call("ZREM", keys.stream_chunks, unpack(names))
    profile.add_to("streams:bytes", -bytes)
    bytes_left = bytes_left - bytes
    -- The count can be wrong after a script that was applied in part.
    if redis.call("EXISTS", keys.stream_data) == 0 then
      profile.reset("streams:bytes")
    end
  end
  local is_done = #names == #found and #found < left
  left = math.max(0, left - #names - 1)
  return is_done
end

-- Deletes chunks that begin before this position. A later call deletes any that it leaves.
function chunks.delete_before(prefix, position)
  delete("[" .. prefix, "(" .. at(prefix, position))
end

-- Deletes chunks that streams.drop_items has listed. Returns whether there may be more.
function chunks.delete_listed()
  while left > 0 do
    local prefix = redis.call("ZRANGE", keys.stream_deletions, 0, 0)[1]
    if not (prefix and delete(util.range(prefix))) then
      return prefix ~= nil
    end
    redis.call("ZREM", keys.stream_deletions, prefix)
  end
  return true
end

return chunks

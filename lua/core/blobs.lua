-- Large arguments, results and window items. Clients write and read them with plain commands, since Lua would copy
-- and hash every byte. Scripts only give each an owner, and delete it with that owner.
--
-- An owner is "job <id>", "result <id>" or "item <field>". `blob_links` maps it to the blob's name, and the name back
-- to it. Names have no space.
local clock = require("core.clock")
local util = require("core.util")

-- An upload that no script has followed is deleted after this long.
local UPLOAD_MS = 600000

local blobs = {}

-- The blobs that came with this request: the name of each, by a label that the script knows it by.
local uploaded = {}

local function end_upload(name)
  if not util.has(keys.blob_links, name) then
    redis.call("HDEL", keys.blobs, name)
  end
  redis.call("ZREM", keys.uploads, name)
end

-- Runs a script whose request has uploads, and then deletes those that it did not attach. An upload can be missing,
-- as when Redis is full. The script is not run then, and its sender passes the data as arguments instead.
function blobs.with_uploads(run)
  local is_complete = true
  uploaded = cjson.decode(args.uploads)
  for _, name in pairs(uploaded) do
    is_complete = is_complete and util.has(keys.blobs, name)
  end
  local result = is_complete and run() or redis.error_reply("FLEET_MISSING_UPLOAD blob")
  for _, name in pairs(uploaded) do
    end_upload(name)
  end
  return result
end

-- Gives the upload with this label, if there is one, to an owner. Returns its size in bytes and its name.
function blobs.attach(label, owner)
  local name = uploaded[label]
  if not name then
    return 0
  end
  redis.call("HSET", keys.blob_links, owner, name, name, owner)
  return redis.call("HSTRLEN", keys.blobs, name), name
end

function blobs.size(owner)
  local name = redis.call("HGET", keys.blob_links, owner)
  return name and redis.call("HSTRLEN", keys.blobs, name) or 0
end

-- Deletes the blobs of the owners "<kind> <id>", for each of these ids.
function blobs.delete(kind, ids)
  for _, id in ipairs(redis.call("EXISTS", keys.blob_links) == 1 and ids or {}) do
    local name = redis.call("HGET", keys.blob_links, kind .. " " .. id)
    if name then
      redis.call("HDEL", keys.blobs, name)
      redis.call("HDEL", keys.blob_links, kind .. " " .. id, name)
    end
  end
end

-- Clients list their uploads with a score of 0, since only Redis's clock counts. This dates up to `limit` of them, and
-- deletes those that are old. Returns how many it looked at.
function blobs.expire_uploads(limit)
  local names = util.due(keys.uploads, clock.ms - UPLOAD_MS, limit)
  for _, name in ipairs(names) do
    if redis.call("ZSCORE", keys.uploads, name) == "0" then
      redis.call("ZADD", keys.uploads, clock.ms, name)
    else
      end_upload(name)
    end
  end
  return #names
end

return blobs

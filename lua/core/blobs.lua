-- Large arguments, results and window items. Clients write and read them with plain commands, since Lua would copy
-- and hash every byte. Scripts only give each an owner, and delete it with that owner.
--
-- An owner is "job <id>", "result <id>", "item <field>" or "call <id>". `blob_links` maps it to the blob's name, and
-- the name back to it. Names have no space.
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

-- Gives the upload with this label, if there is one, to an owner. Returns its size in bytes.
function blobs.attach(label, owner)
  local name = uploaded[tostring(label)]
  if not name then
    return 0
  end
  redis.call("HSET", keys.blob_links, owner, name, name, owner)
  return redis.call("HSTRLEN", keys.blobs, name)
end

function blobs.size(owner)
  local name = redis.call("HGET", keys.blob_links, owner)
  return name and redis.call("HSTRLEN", keys.blobs, name) or 0
end

-- Deletes the blobs of the owners "<kind> <id>", for each of these ids.
function blobs.delete(kind, ids)
  if redis.call("EXISTS", keys.blob_links) == 0 then
    return
  end
  local owners, names, links = {}, {}, {}
  for i, id in ipairs(ids) do
    owners[i] = kind .. " " .. id
  end
  for i, name in ipairs(redis.call("HMGET", keys.blob_links, unpack(owners))) do
    if name then
      names[#names + 1], links[#links + 1], links[#links + 2] = name, name, owners[i]
    end
  end
  if #names > 0 then
    redis.call("HDEL", keys.blobs, unpack(names))
    redis.call("HDEL", keys.blob_links, unpack(links))
  end
end

-- Redis can take a blob and refuse its listing, as it does while a Cluster slot moves. The counts show that, and random
-- samples find the blob. A scan would have to read the values.
local function list_unlisted(limit)
  local count = redis.call("HLEN", keys.blobs)
  if count > 0 and count > redis.call("HLEN", keys.blob_links) / 2 + redis.call("ZCARD", keys.uploads) then
    for _, name in ipairs(redis.call("HRANDFIELD", keys.blobs, limit)) do
      if not util.has(keys.blob_links, name) then
        redis.call("ZADD", keys.uploads, "NX", 0, name)
      end
    end
  end
end

-- Clients list their uploads with a score of 0, since only Redis's clock counts. This dates up to `limit` of them, and
-- deletes those that are old. Returns how many it looked at.
function blobs.expire_uploads(limit)
  local names = util.due(keys.uploads, clock.ms - UPLOAD_MS, limit)
  for _, name in ipairs(names) do
    -- A listing whose blob was refused, or has an owner, would spoil the counts by which others are found.
    local is_waiting = util.has(keys.blobs, name) and not util.has(keys.blob_links, name)
    if is_waiting and redis.call("ZSCORE", keys.uploads, name) == "0" then
      redis.call("ZADD", keys.uploads, clock.ms, name)
    else
      end_upload(name)
    end
  end
  list_unlisted(limit)
  return #names
end

return blobs

-- One step of emptying the keys of a profile that begin_deletion.lua has marked. DEL would take as long as a key is
-- large, and Fleet's ACL rules do not allow UNLINK.
--
-- Keys   the state, the blobs, the other hashes, and then the sorted sets
-- Args   hashes     how many of the keys are hashes
-- Reply  has_more
-- Cost   O(STEP members)
local STEP = 500
-- A blob may have many MB.
local BLOBS_STEP = 10

if redis.call("HEXISTS", KEYS[1], "deleting") == 0 then
  return reply
end
-- Half of begin_deletion.lua may have left it.
redis.call("HDEL", KEYS[1], "format")
for i = 2, #KEYS do
  if redis.call("EXISTS", KEYS[i]) == 1 then
    if i > args.hashes + 0 then
      redis.call("ZREMRANGEBYRANK", KEYS[i], 0, STEP - 1)
    else
      redis.call("HDEL", KEYS[i], unpack(redis.call("HRANDFIELD", KEYS[i], i == 2 and BLOBS_STEP or STEP)))
    end
    reply.has_more = true
    return reply
  end
end
redis.call("DEL", KEYS[1])
return reply

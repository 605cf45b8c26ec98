-- Reads and writes many members of a key in one command.
local bulk = {}

-- Redis keeps a small sorted set as a flat list, which it scans twice for each new member. A member that
-- is too long for that list turns the set into a skip list until it is next empty. For a batch, that pays.
local LEAST_FOR_SKIP_LIST = 12

-- Runs a command on a key and a list of further arguments, unless the list is empty.
function bulk.call_with(command, key, list)
  return list[1] and redis.call(command, key, unpack(list))
end

-- Prepares a sorted set that may be small for `count` new members. Returns a member that the caller must remove once it
-- has added them, if any. Should half a script leave that behind, the repair reads it as one that names nothing.
function bulk.expect_members(key, count)
  if count >= LEAST_FOR_SKIP_LIST then
    local long_member = "none/-/" .. string.rep(" ", 64)
    redis.call("ZADD", key, "0", long_member)
    return long_member
  end
end

-- Adds members to a lexical set.
function bulk.add_all(key, members)
  local scored, long_member = {}, bulk.expect_members(key, #members)
  for i = 1, #members do
    scored[2 * i - 1], scored[2 * i] = "0", members[i]
  end
  bulk.call_with("ZADD", key, scored)
  if long_member then
    redis.call("ZREM", key, long_member)
  end
end

-- Redis keeps a hash of up to 512 short fields as a flat list, which it scans for each. One long value turns it into a
-- table for good, so the first field is set twice.
function bulk.set_fields(hash, fields)
  if fields[1] then
    redis.call("HSET", hash, fields[1], "a value of more than 64 bytes, which the same command overwrites at once",
      unpack(fields))
  end
end

return bulk

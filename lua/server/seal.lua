-- Makes two writes that cancel out, which Redis logs as one transaction. Its EXEC also ends any transaction
-- that a crash left open in the append-only file.
--
-- Keys   a profile's state
-- Cost   O(1)

-- As in profile.begin, so that a full Redis lets it run.
redis.call("HDEL", KEYS[1], "")
redis.call("HSET", KEYS[1], "", "")
redis.call("HDEL", KEYS[1], "")

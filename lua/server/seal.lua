-- Makes two writes that cancel out, which Redis logs as one transaction. Its EXEC also ends any transaction
-- that a crash left open in the append-only file.
--
-- KEYS   a profile's state
-- Reply  nil
-- Cost   O(1)

-- As in profile.begin_even_if_full.
redis.call("HDEL", KEYS[1], "")
redis.call("HSET", KEYS[1], "", "")
redis.call("HDEL", KEYS[1], "")

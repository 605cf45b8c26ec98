-- Up to `limit` members of a sorted set whose time, their score, has come.
return function(key, time, limit)
  return redis.call("ZRANGEBYSCORE", key, "-inf", string.format("%d", time), "LIMIT", 0, limit)
end

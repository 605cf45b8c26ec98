-- Takes the place of clock.lua in tests: the time in µs is whatever the key "<namespace>:clock" says.
local microseconds = tonumber(redis.call("GET", string.match(keys.state, "^[^{]*") .. "clock"))

return { us = microseconds, ms = math.floor(microseconds / 1000) }

-- Takes the place of lib/clock.lua in tests: the time in µs is whatever the key "<namespace>:clock" says.
local keys = require("lib.keys")

local microseconds = tonumber(redis.call("GET", string.match(keys.state, "^[^{]*") .. "clock"))

return { us = microseconds, ms = math.floor(microseconds / 1000) }

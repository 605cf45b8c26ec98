-- Redis's clock, read once: on 7.0 it moves while a script runs.
local time = redis.call("TIME")
local microseconds = time[1] * 1000000 + time[2]

return { us = microseconds, ms = math.floor(microseconds / 1000) }

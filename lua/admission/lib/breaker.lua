-- The circuit breaker. Its setting is "<failure rate> <least calls> <calls remembered> <cool-down in ms>".
local clock = require("core.clock")
local leases = require("leases.lib.leases")
local profile = require("core.profile")
local queue = require("queue.lib.queue")
local util = require("core.util")

local breaker = {}

local setting = util.words(profile.breaker)
local failure_rate, min_calls = tonumber(setting[1]), tonumber(setting[2])
local window, cooldown = tonumber(setting[3]), tonumber(setting[4])

local stored = redis.call("HMGET", keys.state, "breaker:until", "breaker:trial", "breaker:calls", "breaker:since")
local open_until = stored[1] and tonumber(stored[1])
local trial_id, trial_token = string.match(stored[2] or "", "(%S+) (%S+)")
-- The recent calls, oldest first: "x" failed and "." did not. Only tokens above `since` count, so
-- that jobs from before the breaker closed do not open it again.
local calls, since = stored[3] or "", tonumber(stored[4] or 0)

-- "closed"; "open", with the ms left; "half-open", when it wants a trial; or "trying".
function breaker.state()
  if not open_until then
    return "closed"
  elseif clock.ms < open_until then
    return "open", open_until - clock.ms
  end
  -- A trial that was lost, cancelled or put back decided nothing.
  local lease = trial_id and leases.find(trial_id)
  return lease and lease.token == trial_token and lease.has_job and "trying" or "half-open"
end

function breaker.is_trial(token)
  return token == trial_token
end

function breaker.begin_trial(id, token)
  trial_id, trial_token = id, string.format("%d", token)
  redis.call("HSET", keys.state, "breaker:trial", id .. " " .. trial_token)
  profile.publish("endings", "")
end

local function switch(open)
  open_until, trial_id, trial_token, calls = open and clock.ms + cooldown, nil, nil, ""
  since = profile.stamps(1)
  redis.call("HDEL", keys.state, "breaker:until", "breaker:trial", "breaker:calls")
  redis.call("HSET", keys.state, "breaker:since", string.format("%d", since))
  if open then
    redis.call("HSET", keys.state, "breaker:until", string.format("%d", open_until))
    -- Callers that wait look again, and fail fast.
    profile.publish("endings", "")
  end
  profile.publish("wake", "")
end

function breaker.record(token, failed)
  if token == trial_token then
    switch(failed)
  elseif not open_until and tonumber(token) > since then
    local before = calls
    calls = string.sub(calls .. (failed and "x" or "."), -window)
    local _, failures = string.gsub(calls, "x", "")
    if #calls >= min_calls and failures >= failure_rate * #calls - 1e-9 then
      switch(true)
    elseif calls ~= before then
      redis.call("HSET", keys.state, "breaker:calls", calls)
    end
  end
end

-- A failed trial uses no attempt. Its job waits in `failed_trials`, so that the next trial is another
-- job: one that fails for reasons of its own could otherwise keep the breaker open for ever. It is
-- tried again only if a further cool-down brings no other. Returns the ms until that, if it is ahead.
function breaker.return_failed_trials()
  local state = breaker.state()
  local count = 200
  if state ~= "closed" then
    if state ~= "half-open" or redis.call("EXISTS", keys.failed_trials) == 0 then
      return
    elseif clock.ms < open_until + cooldown then
      return open_until + cooldown - clock.ms
    end
    -- One for each cool-down, as nobody may be there to take it.
    count, open_until = 1, clock.ms
    redis.call("HSET", keys.state, "breaker:until", string.format("%d", open_until))
  end
  queue.move_from(keys.failed_trials, redis.call("ZRANGE", keys.failed_trials, 0, count - 1))
end

return breaker

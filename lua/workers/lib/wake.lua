-- Wakes one idle worker for a new job, where waking them all would have them all claim. Whoever is woken
-- holds a wake token: it must see the domain's waiting jobs started, or pass the token on.
--
-- Idle workers are listed as "<domain>/<worker>", or "<domain>/~<worker>" if they would first have to
-- start a child, which sorts them last. A worker that is listed but gone costs only one more try.
local profile = require("core.profile")
local util = require("core.util")

local MOST_WOKEN = 16
local MOST_GONE = 8

local wake = {}

function wake.unlist(domain, worker)
  redis.call("ZREM", keys.idle, domain .. "/" .. worker, domain .. "/~" .. worker)
end

function wake.list(domain, worker, is_ready)
  if redis.call("ZADD", keys.idle, "0", domain .. (is_ready and "/" or "/~") .. worker) == 1 then
    redis.call("ZREM", keys.idle, domain .. (is_ready and "/~" or "/") .. worker)
  end
end

-- Whether another worker could start a job sooner than one that has no child ready.
function wake.has_ready(domain, besides)
  for _, member in ipairs(util.first(keys.idle, domain .. "/", 2)) do
    if member ~= domain .. "/" .. besides and not string.find(member, "/~", 1, true) then
      return true
    end
  end
  return false
end

-- Wakes a worker for each of these jobs, up to a limit. If none can be reached, everybody is told.
function wake.hand_out(domain, jobs)
  local wanted, woken = math.min(jobs, MOST_WOKEN), 0
  for _ = 1, wanted + MOST_GONE do
    local member = woken < wanted and util.first(keys.idle, domain .. "/", 1)[1]
    if not member then
      break
    end
    redis.call("ZREM", keys.idle, member)
    woken = woken + math.min(1, profile.publish("wake:" .. string.gsub(member, "/~", "/", 1), ""))
  end
  if woken == 0 then
    profile.publish("wake", "")
  end
end

return wake

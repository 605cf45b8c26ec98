-- Walks over a profile's keys in bounded steps after a script was applied only in part, and has
-- lib/job_checks.lua and lib/outcome_checks.lua put each member right. profile.begin finds out when.
--
-- Its progress is JSON: the check that it is at, the cursor of that key's scan, the members that were scanned
-- and not checked yet, and the run id of the server, whose cursors mean nothing to another.
local keys = require("lib.keys")
local profile = require("lib.profile")

-- A step checks this many members, where each KiB that it had to read counts as one more.
local STEP = 500

local repair = {}

local function scan(check, progress)
  -- A hash gives its values too, which may be large, so it is asked for as few as can be.
  local is_hash = check.hash ~= nil
  local found = redis.call(is_hash and "HSCAN" or "ZSCAN", check.hash or check.zset, progress.cursor,
    "COUNT", is_hash and 1 or 20)
  local bytes = 0
  for i = 1, #found[2], 2 do
    progress.members[#progress.members + 1], bytes = found[2][i], bytes + #found[2][i + 1]
  end
  progress.cursor, progress.scanned = found[1], found[1] == "0"
  return bytes
end

local function start_of(number, run_id)
  return { check = number, cursor = "0", members = {}, run_id = run_id }
end

-- Returns whether the whole repair is complete.
function repair.step()
  local checks = profile.repair == "jobs" and require("lib.job_checks") or require("lib.outcome_checks")
  local progress = cjson.decode(redis.call("HGET", keys.state, "repair:progress") or "{}")
  local run_id, work = require("lib.server").run_id(), 0
  if progress.run_id ~= run_id then
    progress = start_of(progress.check or 1, run_id)
  end
  while work < STEP and checks[progress.check] do
    local check, member = checks[progress.check], table.remove(progress.members)
    if member then
      local is_there = check.hash and redis.call("HEXISTS", check.hash, member) == 1
        or check.zset and redis.call("ZSCORE", check.zset, member)
      work = work + 1 + (is_there and check.visit(member) or 0) / 1024
    elseif progress.scanned then
      work = work + (check.last and check.last() or 0) / 1024
      progress = start_of(progress.check + 1, run_id)
    else
      work = work + 0.25 + scan(check, progress) / 1024
    end
  end

  if checks[progress.check] then
    redis.call("HSET", keys.state, "repair:progress", cjson.encode(progress))
  elseif profile.repair == "jobs" then
    profile.repair = "outcomes"
    redis.call("HSET", keys.state, "repair", "outcomes", "repair:progress", "{}")
    -- Jobs may start again, and some that are running may have turned out to have ended.
    profile.publish("wake", "renew")
  else
    profile.repair = false
    redis.call("HDEL", keys.state, "repair", "repair:progress")
  end
  return not profile.repair
end

return repair

-- Walks over a profile's keys in bounded steps after a script was applied only in part, and puts each member right.
-- profile.begin finds out when.
--
-- A check names a `hash` or a `zset`. It either has a function to `visit` each member, or one that says whether to
-- `keep` it. Each may also return how many bytes it read. `last` is called after the last member.
--
-- The progress is JSON: the check that it is at, the cursor of that key's scan, the members that were scanned
-- and not checked yet, and the run id of the server, whose cursors mean nothing to another.
local job_checks = require("profiles.lib.job_checks")
local leases = require("leases.lib.leases")
local outcome_checks = require("profiles.lib.outcome_checks")
local profile = require("core.profile")
local server = require("core.server")
local util = require("core.util")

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

-- Returns how many bytes it read.
local function apply(check, member)
  local is_there = check.hash and util.has(check.hash, member)
    or check.zset and redis.call("ZSCORE", check.zset, member)
  if not is_there or check.visit then
    return is_there and check.visit(member) or 0
  end
  local is_kept, bytes = check.keep(member)
  if not is_kept then
    redis.call(check.hash and "HDEL" or "ZREM", check.hash or check.zset, member)
  end
  return bytes or 0
end

local function start_of(number, run_id)
  return { check = number, cursor = "0", members = {}, run_id = run_id }
end

-- Returns whether the whole repair is complete.
function repair.step()
  local checks = profile.repair == "jobs" and job_checks.all() or outcome_checks.all()
  local progress = cjson.decode(redis.call("HGET", keys.state, "repair:progress") or "{}")
  local run_id, work = server.run_id(), 0
  if progress.run_id ~= run_id then
    progress = start_of(progress.check or 1, run_id)
  end
  while work < STEP and checks[progress.check] do
    local check, member = checks[progress.check], table.remove(progress.members)
    if member then
      work = work + 1 + apply(check, member) / 1024
    elseif progress.scanned then
      if check.last then
        check.last()
      end
      progress = start_of(progress.check + 1, run_id)
    else
      work = work + 0.25 + scan(check, progress) / 1024
    end
  end

  if checks[progress.check] then
    redis.call("HSET", keys.state, "repair:progress", cjson.encode(progress))
  elseif profile.repair == "jobs" then
    leases.recount()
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

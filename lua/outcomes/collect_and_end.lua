-- Reads the outcomes that callers wait for, and ends the jobs that they should wait for no longer: those past their
-- deadline, and calls that wait behind an open breaker. While memory is short, it notes which jobs are waited for.
--
-- Args, Lists and Reply as in collecting.lua
-- Cost   O(ids)
local awaited = require("outcomes.lib.awaited")
local breaker = require("admission.lib.breaker")
local collecting = require("outcomes.lib.collecting")
local entries = require("jobs.lib.entries")
local memory = require("outcomes.lib.memory")
local profile = require("core.profile")
local script = require("core.script")
local terminate = require("jobs.lib.terminate")

-- Ending a job takes as long as reading this much.
local ENDING_BYTES = 10240

local fails_fast, is_held

local function on_unfinished(id)
  if terminate.expire_if_due(id) then
    return ENDING_BYTES
  elseif not (fails_fast or is_held) then
    return 0
  end
  local entry, lease = terminate.find(id)
  if not entry then
    return 0
  elseif fails_fast and not lease and entries.option(entry, "call") then
    profile.begin()
    terminate.stop(entry, nil, "cancelled", "CircuitOpen", "the breaker opened while the call waited")
    terminate.commit(1)
    return ENDING_BYTES
  end
  if is_held and lease then
    profile.begin()
    awaited.add(id)
  elseif is_held and awaited.is_in_line(entry) then
    profile.begin()
    profile.wake_needed = awaited.add_queued(entry) or profile.wake_needed
  end
  return lease and 0 or redis.call("HSTRLEN", keys.jobs, id)
end

return script.run(function()
  local state = profile.breaker and breaker.state()
  fails_fast, is_held = state == "open" or state == "trying", profile.result_growth and memory.is_holding()
  collecting.answer(on_unfinished)
end)

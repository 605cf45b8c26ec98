-- As collect.lua, and it ends the jobs that callers should wait for no longer: those past their deadline, and calls
-- that wait behind an open breaker. While memory is short, it notes which jobs are waited for.
--
-- ARGV and Reply as in collect.lua, but never nil
-- Cost   O(ids)
local endings = require("lib.endings")
local entries = require("lib.entries")
local keys = require("lib.keys")
local profile = require("lib.profile")

-- Ending a job takes as long as reading this much.
local ENDING_BYTES = 81920

if profile.refusal() then
  return profile.refusal()
end

local breaker = profile.breaker and require("lib.breaker").state()
local fails_fast = breaker == "open" or breaker == "trying"
local is_held = profile.result_growth and require("lib.results").is_holding()

local function attend(id)
  local expired_kib = endings.expire_if_due(id)
  if expired_kib or not (fails_fast or is_held) then
    return expired_kib and expired_kib * 1024 + ENDING_BYTES or 0
  end
  local entry, holder = endings.find(id)
  if not entry then
    return 0
  end
  local bytes = holder and 0 or select(3, entries.read(entry)) * 1024
  if fails_fast and not holder and entries.term(entry, "call") then
    profile.begin_even_if_full()
    endings.stop(entry, nil, "cancelled", "CircuitOpen", "the breaker opened while the call waited")
    endings.commit(1)
    return bytes + ENDING_BYTES
  end
  -- A queued job counts only if it is next in its lane. For any other, many more results would be stored first.
  if is_held and (holder or entries.first(keys.queue, entries.lane(entries.place(entry)), 1)[1] == entry) then
    profile.begin_even_if_full()
    profile.stirred = require("lib.wanted").add(id) and not holder or profile.stirred
  end
  return bytes
end

local reply = require("lib.collecting")(attend)
profile.wake_if_stirred()
return profile.finish(reply)

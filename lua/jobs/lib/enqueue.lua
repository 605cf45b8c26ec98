-- Makes new jobs. `terms` is what the producer asked for; all of it is optional:
--   domains, priority, delay or at (ms), deadline (ms from now), unique, keep (ms), call, window, revived
local clock = require("lib.clock")
local entries = require("lib.entries")
local keys = require("lib.keys")
local profile = require("lib.profile")

local intake = {}

-- The first domain with a live worker, else the last.
function intake.domain(terms)
  local domains = terms.domains or { "" }
  for i = 1, #domains - 1 do
    if tonumber(redis.call("ZSCORE", keys.domains, domains[i]) or 0) > clock.ms then
      return domains[i]
    end
  end
  return domains[#domains]
end

-- How many more jobs max_queue admits.
function intake.room(wanted)
  -- Jobs past their deadline must not keep live ones out, even with no worker to sweep them.
  if (profile.max_queue or profile.key_max_queue) and redis.call("EXISTS", keys.deadlines) == 1 then
    require("lib.endings").expire_due(100)
  end
  return profile.max_queue and require("lib.room")(wanted) or wanted
end

function intake.due_ms(terms)
  return terms.at or clock.ms + (terms.delay or 0)
end

-- Stores a job without giving it a place yet, and returns its entry.
function intake.store(id, task, payload, domain, key, terms)
  local deadline = terms.deadline and string.format("%d", clock.ms + terms.deadline)
  local written = (deadline and " deadline=" .. deadline or "") .. (terms.call and " call=1" or "")
    .. (terms.unique and " unique=" .. terms.unique or "") .. (terms.keep and " keep=" .. terms.keep or "")
    .. (intake.due_ms(terms) > clock.ms and string.format(" due=%d", intake.due_ms(terms)) or "")
    .. (terms.window and " window=" .. terms.window or "")
  local prefix = entries.prefix(domain, key, terms.priority or 0)
  local entry = entries.make(prefix, profile.stamps(1), id, task, #payload, written)
  -- If half of this request was applied before, the job may have another entry by now.
  if redis.call("HSET", keys.jobs, id, entry .. "\n" .. payload) == 0 and not terms.revived then
    profile.start_repair()
  end
  if deadline then
    redis.call("ZADD", keys.deadlines, deadline, id)
  end
  if terms.unique then
    redis.call("HSET", keys.unique, terms.unique, id)
  end
  if key ~= "" then
    require("lib.tenants").count_jobs(key, 1)
  end
  return entry
end

return intake

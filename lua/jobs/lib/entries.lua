-- An entry is the one line that stands for a job wherever it waits or runs:
--   <domain>/<key>/<priority><stamp> <id> <task> <size in KiB>[ <term>=<value>]...
-- It never changes, and it sorts into the job's place in the queue. So a job that is put back returns
-- to the front, and no script loads a payload to decide what to do with it.
local entries = {
  -- The prefix with no domain, no key and the default priority.
  PLAIN = "//80",
}

-- A lane is the jobs of one key in one domain. Both are "" by default.
function entries.lane(domain, key)
  return domain .. "/" .. key .. "/"
end

-- What comes before the stamp. Higher priorities sort first.
function entries.prefix(domain, key, priority)
  return string.format("%s/%s/%02x", domain, key, 128 - priority)
end

function entries.make(prefix, stamp, id, task, bytes, terms)
  return string.format("%s%013x %s %s %d%s", prefix, stamp, id, task, math.floor(bytes / 1024), terms)
end

-- The id, the task and the size in KiB, as strings.
function entries.read(entry)
  return string.match(entry, " (%S+) (%S+) (%d+)")
end

-- The domain, the key, and the priority as it is written.
function entries.place(entry)
  return string.match(entry, "^([^/]*)/([^/]*)/(%x%x)")
end

function entries.term(entry, name)
  return string.match(entry, " " .. name .. "=(%S+)")
end

function entries.submitted_ms(entry)
  return math.floor(tonumber(string.match(entry, "/%x%x(%x+) "), 16) / 1000)
end

-- When the job began to wait for a slot: at its submit, or at the end of its delay.
function entries.waits_from(entry)
  return tonumber(entries.term(entry, "due") or entries.submitted_ms(entry))
end

-- Plain entries sort by age. All others are listed in `arrivals` while they are queued.
function entries.is_plain(entry)
  return string.find(entry, entries.PLAIN, 1, true) == 1 and not string.find(entry, "=", 1, true)
end

-- The bounds for ZRANGEBYLEX of all members that start with `prefix`. No UTF-8 text holds byte 255.
function entries.range(prefix)
  return "[" .. prefix, "(" .. prefix .. "\255"
end

function entries.count(key, prefix)
  return redis.call("ZLEXCOUNT", key, entries.range(prefix))
end

function entries.first(key, prefix, count)
  local low, high = entries.range(prefix)
  return redis.call("ZRANGEBYLEX", key, low, high, "LIMIT", "0", count == 1 and "1" or count)
end

-- Iterates over the domains in a lexical set, up to 100. Each is one range after `prefix`, so it skips along them.
function entries.domains(key, prefix)
  local left, from, to = 100, entries.range(prefix)
  return function()
    local member = left > 0 and redis.call("ZRANGEBYLEX", key, from, to, "LIMIT", 0, 1)[1]
    if member then
      local domain = string.match(member, "^[^/]*", #prefix + 1)
      left, from = left - 1, select(2, entries.range(prefix .. domain .. "/"))
      return domain
    end
  end
end

-- Behind a backlog no worker is idle for want of work, so only a lane's first job wakes anybody.
function entries.is_empty(queue, domain, key)
  return #entries.first(queue, entries.lane(domain, key), 1) == 0
end

return entries

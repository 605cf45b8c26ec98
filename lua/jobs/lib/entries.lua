-- An entry is the one line that stands for a job wherever it waits or runs:
--   <domain>/<key>/<priority><stamp> <id> <task> <size in KiB>[<resources>][ <option>=<value>]...
-- The resources are "+<weight>", or "+[<weight>]+<quota>:<amount>,...". An entry changes only if the job goes on as a
-- flow, or a worker works out its resources. It sorts into the job's place in the queue, so a job that is put back
-- returns to the front, and no script reads a job's arguments to decide what to do with it.
local entries = {
  -- The prefix with no domain, no key and the default priority.
  PLAIN = "//80",
}

-- A subqueue is the jobs of one key in one domain. Both are "" by default.
function entries.subqueue(domain, key)
  return domain .. "/" .. key .. "/"
end

-- What comes before the stamp. Higher priorities sort first.
function entries.prefix(domain, key, priority)
  return string.format("%s/%s/%02x", domain, key, 128 - priority)
end

-- The `rest` is the resources and the options.
function entries.make(prefix, stamp, id, task, bytes, rest)
  return string.format("%s%013x %s %s %d%s", prefix, stamp, id, task, math.floor(bytes / 1024), rest)
end

-- The id, the task, the size in KiB and the resources, as strings.
function entries.read(entry)
  return string.match(entry, "^(%S+) (%S+) (%d+)(%S*)", string.find(entry, " ", 1, true) + 1)
end

-- At least the size in KiB of the job's record, which does not have arguments that are stored apart.
function entries.inline_kib(entry)
  return math.min(select(3, entries.read(entry)) + 1, 32)
end

-- The domain, the key, and the priority as it is written.
function entries.place(entry)
  return string.match(entry, "^([^/]*)/([^/]*)/(%x%x)")
end

function entries.outranks(entry, other)
  return tonumber(select(3, entries.place(entry)), 16) < tonumber(select(3, entries.place(other)), 16)
end

function entries.has_options(entry)
  return string.find(entry, "=", 1, true) ~= nil
end

function entries.option(entry, name)
  local _, last = string.find(entry, " " .. name .. "=", 1, true)
  return last and string.match(entry, "^%S+", last + 1)
end

-- Iterates over the digests of the option `unique`, if there is one: a digest for each name of the task.
function entries.digests(unique)
  return string.gmatch(unique or "", "[^,]+")
end

function entries.weight_in(resources)
  return (string.match(resources, "^%+(%d+)") or 1) + 0
end

-- Nothing before the resources has a "+".
function entries.weight(entry)
  local start = string.find(entry, "+", 1, true)
  return start and (string.match(entry, "^%d+", start + 1) or 1) + 0 or 1
end

function entries.with_resources(entry, resources)
  local before, after = string.match(entry, "^(%S+ %S+ %S+ %d+)%S*(.*)")
  return before .. resources .. after
end

-- It also reads the stamp of a turn.
function entries.stamp(entry)
  return tonumber(string.match(entry, "/%x%x(%x+) "), 16)
end

-- A step has the stamp of its flow, and an option for when it was `made`.
function entries.submitted_ms(entry)
  return tonumber(entries.option(entry, "made") or "") or math.floor(entries.stamp(entry) / 1000)
end

-- When the job began to wait for a slot: at its submit, or at the end of its delay.
function entries.waits_from(entry)
  return tonumber(entries.option(entry, "due") or entries.submitted_ms(entry))
end

-- A plain job has no domain, key, priority or option, so only its record and its place in the queue name it. Its
-- headers, its size and its resources play no part.
function entries.is_plain(entry)
  return string.find(entry, entries.PLAIN, 1, true) == 1 and not string.find(entry, "=", 1, true)
end

return entries

-- Says whether one job is among those that a search asks for. `args.filters` is a JSON object with any of
--   id, id_prefix, task
--   key             as it is stored
--   error           a part of "<type>: <message>", in any case of its ASCII letters. For a job that has not ended, that
--                   is its last error.
--   cause           the start of an id of causes.lua
--   since, until    stamps, as text. They bound when a job ended, or else when it was submitted.
local causes = require("search.lib.causes")
local entries = require("jobs.lib.entries")
local errors = require("jobs.lib.errors")

local wanted = cjson.decode(args.filters)
local error_part = wanted.error and string.lower(wanted.error)
local since, until_stamp = tonumber(wanted.since or 0), tonumber(wanted["until"] or math.huge)
local asks_error = wanted.error or wanted.cause
-- Whether the records of the dead letters seem to be shorter than their outcomes.
local prefers_records

local filters = {
  id = wanted.id,
  since = since,
  until_stamp = until_stamp,
  -- What has been read to decide.
  bytes = 0,
}

function filters.read(hash, id)
  local value = redis.call("HGET", hash, id) or ""
  filters.bytes = filters.bytes + #value
  return value
end

local function has_wanted_id(id)
  return not wanted.id_prefix or string.sub(id, 1, #wanted.id_prefix) == wanted.id_prefix
end

local function has_wanted_error(task, text, start)
  local error_type, message = errors.read(text, start)
  if error_part and not string.find(string.lower(error_type .. ": " .. message), error_part, 1, true) then
    return false
  end
  local cause = wanted.cause and causes.id(task, error_type, causes.pattern(error_type, message))
  return not cause or string.sub(cause, 1, #wanted.cause) == wanted.cause
end

-- Takes an entry, or a record, which starts with one.
local function has_wanted_names(entry)
  return (not wanted.key or select(2, entries.place(entry)) == wanted.key)
    and (not wanted.task or select(2, entries.read(entry)) == wanted.task)
end

function filters.pass_unfinished(id, entry)
  if not has_wanted_id(id) or not has_wanted_names(entry) then
    return false
  end
  if wanted.since or wanted["until"] then
    local made = entries.option(entry, "made")
    local stamp = made and made * 1000 or entries.stamp(entry)
    if stamp < since or stamp > until_stamp then
      return false
    end
  end
  if not asks_error then
    return true
  end
  local past = filters.read(keys.attempts, id)
  local start = string.find(past, " {", 1, true)
  return start and has_wanted_error(select(2, entries.read(entry)), past, start + 1)
end

-- An outcome that format 1 stored does not name its key.
local function key_of(id, state, labels)
  return string.match(labels, " key=(%S+)")
    or state ~= "succeeded" and select(2, entries.place(filters.read(keys.jobs, id)))
end

-- The caller sees to the times. With `state`, the job must have ended in that. A dead letter has its names both in its
-- record and in its outcome. Reading either costs by the byte, and one has the arguments and the other the traceback.
function filters.pass_ended(id, state, is_dead_letter)
  local asks_names = wanted.task or wanted.key
  if not has_wanted_id(id) then
    return false
  elseif is_dead_letter and asks_names then
    if prefers_records == nil then
      prefers_records = redis.call("HSTRLEN", keys.jobs, id) < redis.call("HSTRLEN", keys.outcomes, id)
    end
    local record = prefers_records and filters.read(keys.jobs, id) or ""
    if record ~= "" and not has_wanted_names(record) then
      return false
    end
    asks_names = record == ""
  end
  if not (asks_names or asks_error or state) then
    return true
  end
  local outcome = filters.read(keys.outcomes, id)
  local its_state, task, rest, start = string.match(outcome, "^%d+ %d+ (%a+) (%S+)([^\n]*)\n()")
  if not task or state and its_state ~= state or wanted.task and task ~= wanted.task
    or asks_names and wanted.key and key_of(id, its_state, rest) ~= wanted.key then
    return false
  end
  return not asks_error or its_state ~= "succeeded" and has_wanted_error(task, outcome, start)
end

return filters

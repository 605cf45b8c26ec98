-- Says whether one job is among those that a search asks for. `args.filters` is a JSON object with any of
--   id, id_prefix, task
--   key             as it is stored
--   error           a part of "<type>: <message>", in any case of its ASCII letters. For a job that has not ended, that
--                   is its last error.
--   cause           the start of an id of causes.lua
--   since, until    stamps, as text. They bound when a job ended, or else when it was submitted.
local bulk = require("core.bulk")
local causes = require("search.lib.causes")
local entries = require("jobs.lib.entries")
local errors = require("jobs.lib.errors")

-- Looking at an error takes as long as reading this many bytes.
local ERROR_BYTES = 4000

local wanted = cjson.decode(args.filters)
local error_part = wanted.error and string.lower(wanted.error)
local since, until_stamp = tonumber(wanted.since or 0), tonumber(wanted["until"] or math.huge)
local asks_error = wanted.error or wanted.cause
local asks_outcome, key_label = wanted.task or wanted.key or asks_error, wanted.key and " key=" .. wanted.key

local filters = {
  id = wanted.id,
  since = since,
  until_stamp = until_stamp,
  -- What has been read to decide.
  bytes = 0,
}

local function read(hash, id)
  local value = redis.call("HGET", hash, id) or ""
  filters.bytes = filters.bytes + #value
  return value
end

local function has_wanted_id(id)
  return not wanted.id_prefix or string.sub(id, 1, #wanted.id_prefix) == wanted.id_prefix
end

local function has_wanted_error(task, text, start)
  local error_type, message = errors.read(text, start)
  filters.bytes = filters.bytes + ERROR_BYTES + 4 * #message
  if error_part and not string.find(string.lower(error_type .. ": " .. message), error_part, 1, true) then
    return false
  end
  local cause = wanted.cause and causes.id(task, error_type, causes.pattern(error_type, message))
  return not cause or string.sub(cause, 1, #wanted.cause) == wanted.cause
end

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
  local past = read(keys.attempts, id)
  local start = string.find(past, " {", 1, true)
  return start and has_wanted_error(select(2, entries.read(entry)), past, start + 1)
end

-- Those of these dead letters, if pass_ended will need them.
function filters.read_summaries(ids, state)
  return (asks_outcome or state) and bulk.call_with("HMGET", keys.dead_summaries, ids) or {}
end

-- An outcome that format 1 stored does not name its key, and has no summary.
local function key_of(id, state, labels)
  return string.match(labels, " key=(%S+)")
    or state ~= "succeeded" and select(2, entries.place(read(keys.jobs, id)))
end

-- The caller sees to the times. With `state`, the job must have ended in that. A summary saves reading its outcome.
function filters.pass_ended(id, state, summary)
  if not has_wanted_id(id) then
    return false
  elseif not (asks_outcome or state) then
    return true
  end
  filters.bytes = filters.bytes + (summary and #summary or 0)
  -- This is several times as fast as taking the summary apart.
  if summary and key_label and not string.find(summary, key_label, 1, true) then
    return false
  end
  local outcome = summary or read(keys.outcomes, id)
  local its_state, task, rest, start = string.match(outcome, "^%d+ %d+ (%a+) (%S+)([^\n]*)\n()")
  if not task or state and its_state ~= state or wanted.task and task ~= wanted.task
    or wanted.key and key_of(id, its_state, rest) ~= wanted.key then
    return false
  end
  return not asks_error or its_state ~= "succeeded" and has_wanted_error(task, outcome, start)
end

return filters

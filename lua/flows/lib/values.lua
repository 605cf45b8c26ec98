-- A value on its way from one step to the next. It is one of
--   =<profile> <task>\n<the encoded value>
--   !<state> <job id> <task>\n<the error, as JSON>
--   [<MessagePack>                      a list of those; see fleet/model/step_values.py
--   @<bytes> <profile> <id>             a large one, which stays in the outcome of that job
--   *<bytes> <profile> <id> <count>     a list: the values of this many nodes, from that one on
-- The outcome of a flow has the byte 193, which begins no encoded value, and then one of these.
local entries = require("jobs.lib.entries")
local profile = require("core.profile")

-- A step's outcome is kept this long if its flow still needs the value, and the flow says when to forget it.
local PINNED_MS = 3155760000000
-- The most bytes of a step's value that go to its flow in a message.
local MOST_CARRIED = 400

local values = {}

function values.is_reference(value)
  return string.find(value, "^[@*]") ~= nil
end

function values.size(value)
  return (string.match(value, "^[@*](%d+)") or #value) + 0
end

function values.list(bytes, first_id, count)
  return string.format("*%d %s %s %d", bytes, profile.name(), first_id, count)
end

local function uint16(marker, number)
  return string.char(marker, math.floor(number / 256), number % 256)
end

-- Returns nil if one of the values is a reference, or is too long.
function values.inline_list(list)
  local parts = { "[" .. uint16(205, #list) }
  for i, value in ipairs(list) do
    if values.is_reference(value) or #value > 65535 then
      return nil
    end
    parts[i + 1] = string.sub(value, 1, 1) == "[" and string.sub(value, 2) or uint16(197, #value) .. value
  end
  return table.concat(parts)
end

-- The job is one of this profile's, unless another is named.
function values.failure(state, id, task, error_json, other_profile)
  return string.format("!%s %s:%s %s\n", state, other_profile or profile.name(), id, task) .. error_json
end

-- Whether this is the outcome of a step whose flow still needs its value.
function values.is_pinned(outcome)
  local finished, ends = string.match(outcome, "^(%d+) (%d+)")
  return finished ~= nil and ends - finished >= PINNED_MS
end

function values.of_outcome(id, outcome)
  local state, task, start = string.match(outcome, "^%d+ %d+ (%a+) ([^ ]+) [^\n]*\n()")
  if state ~= "succeeded" then
    return values.failure(state, id, task, string.sub(outcome, start))
  end
  local is_flow = string.byte(outcome, start) == 193
  if not values.is_pinned(outcome) then
    return is_flow and string.sub(outcome, start + 1)
      or "=" .. profile.name() .. " " .. task .. "\n" .. string.sub(outcome, start)
  end
  local bytes = is_flow and values.size(string.sub(outcome, start + 1))
    or start > #outcome and string.match(outcome, " bytes=(%d+)\n$") or #outcome - start + 1
  return string.format("@%d %s %s", bytes, profile.name(), id)
end

-- The body of a flow's outcome, and for how long to keep that.
function values.as_result(value, keep_ms, entry)
  local is_large = #value > MOST_CARRIED or values.is_reference(value)
  local is_pinned = entries.option(entry, "pinned") or is_large and entries.option(entry, "step")
  return "\193" .. value, is_pinned and PINNED_MS or keep_ms
end

-- The error of a flow that ends with this failure. Its message names the step, unless a flow within has named one;
-- it also returns whether that is so. Lua's JSON parser rejects some errors, so this works on the text.
function values.as_error(failure)
  local state, id, task, error_json = string.match(failure, "^!(%a+) ([^ ]+) ([^\n]+)\n(.*)")
  if string.find(error_json, '^{"step":') then
    return error_json, true
  end
  local _, last = string.find(error_json, '"message": ?"')
  local named = string.format("step %s (%s) %s: ", task, id, state == "cancelled" and "was cancelled" or state)
  return '{"step":"' .. id .. '",' .. string.sub(error_json, 2, last) .. named .. string.sub(error_json, last + 1)
end

return values

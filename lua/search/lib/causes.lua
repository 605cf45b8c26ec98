-- Failures have the same cause if they have the same task, the same type of error, and the same message apart from
-- the words that differ from job to job. A cause's id is a digest of the first two, followed by one of the third. So
-- the first part alone stands for all the messages of one task and type.
local MOST_MESSAGE_BYTES = 200

local causes = {}

local names_status

local function is_status(word)
  return names_status and string.find(word, "^%p*[45]%d%d%p*$")
end

-- Ids, addresses, paths and amounts nearly always have one of these characters.
local function hide_if_variable(word)
  return string.find(word, "[%d@/]") and not is_status(word) and "*" or nil
end

-- The start of the message's first line, with "*" for those words. An HTTP status stays, since 429 is not 500.
function causes.pattern(error_type, message)
  local line = string.match(string.sub(message, 1, MOST_MESSAGE_BYTES), "^[^\n]*")
  local lower = string.lower(error_type .. " " .. line)
  names_status = string.find(lower, "http", 1, true) or string.find(lower, "status", 1, true)
    or string.find(lower, "code", 1, true)
  -- Where a long message is cut depends on the lengths of the words that are hidden, so only its first words count.
  local is_cut = #line == MOST_MESSAGE_BYTES
  line = is_cut and string.match(line, "^%s*" .. string.rep("%S*%s*", 8)) or line
  return string.gsub(line, "%S+", hide_if_variable) .. (is_cut and "..." or "")
end

function causes.id(task, error_type, pattern)
  return string.sub(redis.sha1hex(task .. " " .. error_type), 1, 8) .. string.sub(redis.sha1hex(pattern), 1, 6)
end

return causes

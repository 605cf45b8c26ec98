-- A stored error is a JSON object with a `type`, a `message` and a `traceback`. A worker writes them in that order.
local errors = {}

-- In a worker's layout, which cjson would not keep.
function errors.write(error_type, message, traceback)
  local encode = cjson.encode
  return string.format('{"type": %s, "message": %s, "traceback": %s}', encode(error_type), encode(message),
    encode(traceback))
end

-- The text from `start` on, which ends in an error, without the traceback if it has that layout.
function errors.brief(text, start)
  local traceback = string.find(text, ', "traceback": ', start, true)
  return traceback and string.sub(text, start, traceback - 1) .. "}" or string.sub(text, start)
end

-- The type and the message of the error that begins at `start`.
function errors.read(text, start)
  local brief = errors.brief(text, start)
  local is_read, found = pcall(cjson.decode, brief)
  if not is_read then
    -- cjson rejects the lone surrogates of file names that are not UTF-8.
    is_read, found = pcall(cjson.decode, (string.gsub(brief, "\\ud[89a-f]", "\\u00")))
  end
  if is_read and type(found) == "table" and type(found.type) == "string" and type(found.message) == "string" then
    return found.type, found.message
  end
  return "DecodeError", "the job's stored error is damaged"
end

return errors

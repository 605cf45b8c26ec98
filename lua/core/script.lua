-- What every script of a profile does around its own work. A script returns what one of these functions returns.
local dedup = require("core.dedup")
local profile = require("core.profile")

local script = {
  FORMAT = 2,
}

local function format_error()
  if not profile.format then
    return redis.error_reply("FLEET_UNDECLARED profile")
  end
  local kind = profile.format > script.FORMAT and "NEWER" or "OLDER"
  return redis.error_reply(string.format("FLEET_%s_FORMAT %d %d", kind, profile.format, script.FORMAT))
end

-- For a body that changes nothing.
function script.read(body)
  if profile.format ~= script.FORMAT or profile.upgrade then
    return format_error()
  end
  body()
  return reply
end

-- For a body that calls profile.begin itself if it has something to write. It may return an error reply.
function script.run(body)
  if profile.format ~= script.FORMAT or profile.upgrade then
    return format_error()
  end
  local refusal = body()
  if profile.before_finish then
    profile.before_finish()
  end
  if profile.write_number then
    if profile.wake_needed then
      profile.publish("wake", "")
    end
    profile.finish()
  end
  return refusal or reply
end

-- For a change that does no harm when it is made twice.
function script.write(change)
  return script.run(function()
    profile.begin()
    return change()
  end)
end

-- For a change that must be made only once, however often its request is sent. `change` returns a summary as text,
-- or nil if it has made no change and the request may be sent again. `answer` fills in the reply. It is given the
-- summary, and whether this is a repeat.
--
-- A change that takes in new work gives `admit`, which is asked first and which calls profile.begin. It returns false
-- or an error reply to turn the request away.
function script.once(change, answer, admit)
  return script.run(function()
    local is_new, summary = dedup.find()
    if not is_new and not summary then
      return redis.error_reply("FLEET_LATE_COPY of a request that its sender has moved on from")
    elseif is_new and admit then
      local admitted = admit()
      if admitted ~= true then
        return admitted
      end
    end
    profile.begin()
    if is_new then
      summary = change()
      if summary then
        dedup.store(summary)
      end
    end
    if summary then
      answer(summary, not is_new)
    end
  end)
end

return script

-- Stores or deletes the records of leases whose holders wait; see waits.lua.
--
-- Lists  ids, tokens, texts   500 at most. An empty text deletes the record.
-- Cost   O(leases)
local leases = require("leases.lib.leases")
local script = require("core.script")

local ids, tokens, texts = lists.ids, lists.tokens, lists.texts

return script.write(function()
  for i, is_held in ipairs(leases.check(ids, tokens)) do
    if is_held and texts[i] ~= "" then
      redis.call("HSET", keys.waits, ids[i], tokens[i] .. " " .. texts[i])
    -- A later attempt of the job may have a record by now.
    elseif string.match(redis.call("HGET", keys.waits, ids[i]) or "", "^%d+") == tokens[i] then
      redis.call("HDEL", keys.waits, ids[i])
    end
  end
end)

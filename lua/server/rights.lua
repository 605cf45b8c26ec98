-- Finds the commands that this user may not run. A script that met one would stop halfway.
--
-- Keys   a key of the kind that the commands will be used on
-- Lists  commands
-- Reply  a plain list of those that are forbidden. A server that cannot tell has none.
-- Cost   O(commands)

local forbidden, key = {}, KEYS[1]
local arguments = { key, key, key, key, key }

for _, name in ipairs(lists.commands) do
  -- Later servers want the right number of arguments. Redis 7.0 takes any, and must not get too few.
  for count = #arguments, 0, -1 do
    local answered, allowed = pcall(redis.acl_check_cmd, name, unpack(arguments, 1, count))
    if answered then
      forbidden[#forbidden + 1] = not allowed and name or nil
      break
    end
  end
end
return forbidden

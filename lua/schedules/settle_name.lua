-- Ends what claim_name.lua began: the name is in no other profile now. If a later change has begun, this is left to it.
--
-- Keys   as for claim_name.lua
-- Args   name, profile, version
-- Cost   O(1)
if string.match(redis.call("HGET", KEYS[1], args.name) or "", "^%d+") ~= args.version then
  return reply
elseif args.profile == "" then
  redis.call("HDEL", KEYS[1], args.name)
else
  redis.call("HSET", KEYS[1], args.name, args.version .. " " .. args.profile)
end
return reply

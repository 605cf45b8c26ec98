-- Makes or replaces schedules. One whose <when> stays the same keeps its next tick.
--
-- Args   version        from claim_name.lua, or 0 for schedules that code declares
--        only_missing   1 leaves those that exist alone
--        guessed_ms     the time that the caller counted the ticks from, or 0 if it had that from Redis
-- Lists  ids, whens, definitions   100 at most; see schedules.lua
--        ticks          the first tick of each, should it need one
-- Reply  now_ms         set if a tick was not the first by Redis's clock. The caller must then send them all again.
-- Cost   O(ids * log schedules)
local clock = require("core.clock")
local profile = require("core.profile")
local schedules = require("schedules.lib.schedules")
local script = require("core.script")

local ids, whens, definitions, ticks = lists.ids, lists.whens, lists.definitions, lists.ticks
local version, guessed_ms = args.version + 0, args.guessed_ms + 0

local function put(i)
  local id, stored = ids[i], schedules.read(ids[i])
  local state = stored or schedules.new(id, clock.ms)
  if stored and args.only_missing == "1" or state.version > version
    or tonumber(redis.call("ZSCORE", keys.schedule_deletions, id) or 0) > version then
    return
  end
  local is_changed = state.when ~= whens[i] or redis.call("HGET", keys.schedule_definitions, id) ~= definitions[i]
  if state.when ~= whens[i] then
    state.when, state.tick = whens[i], ticks[i] + 0
    if guessed_ms > 0 and (guessed_ms > clock.ms or state.tick <= clock.ms) then
      reply.now_ms = clock.ms
      return
    end
  end
  -- A worker must be able to start on a full Redis.
  profile.begin(version > 0)
  state.version, state.revision = version, is_changed and string.format("%d", profile.stamps(1)) or state.revision
  schedules.store(state, definitions[i])
  -- A worker that has taken the tick can no longer fire it if anything has changed, so it is due again at once.
  if is_changed or not redis.call("ZSCORE", keys.schedule_times, id) then
    schedules.look_at(id, state.tick)
  end
end

return script.run(function()
  for i = 1, #ids do
    put(i)
  end
end)

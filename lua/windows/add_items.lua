-- Adds items to one key's window, in order, as far as max_queue and key_max_queue allow.
--
-- ARGV   sender, request number, task, key, how many more items the sender holds behind these,
--        max_items, quiet, max_wait, overlap, remember (times in ms),
--        then an id (or "") and a payload for each item (1,000 at most)
-- Reply  a letter for each item until the queue was full: "+" added, "=" its id was seen before;
--        or nil if tend.lua must run first
-- Cost   O(items + log keys)
local clock = require("lib.clock")
local keys = require("lib.keys")
local profile = require("lib.profile")
local receipts = require("lib.receipts")
local windows = require("lib.windows")

local sender, number, name, behind = ARGV[1], ARGV[2], ARGV[3] .. "/" .. ARGV[4], tonumber(ARGV[5])
local HEAD = 10
local offered = (#ARGV - HEAD) / 2

if profile.refusal() then
  return profile.refusal()
end
local memo = receipts.find(sender, number)
if memo then
  return memo
end
if profile.intake_refusal() ~= nil then
  return profile.intake_refusal()
end
profile.begin()

local room = require("lib.intake").room(offered)
local box = windows.open(name)
for i, field in ipairs({ "max_items", "quiet", "max_wait", "overlap", "remember" }) do
  box[field] = tonumber(ARGV[5 + i])
end
room = math.min(room, profile.key_max_queue and profile.key_max_queue - (box.next - box.first) or room)

local letters, payloads, ids, forget_at = {}, {}, {}, string.format("%d", clock.ms + box.remember)
for i = 1, offered do
  local id = ARGV[HEAD + 2 * i - 1] ~= "" and name .. "/" .. ARGV[HEAD + 2 * i - 1]
  if id and (ids[id] or tonumber(redis.call("ZSCORE", keys.item_ids, id) or 0) > clock.ms) then
    letters[i] = "="
  elseif #payloads >= room then
    break
  else
    letters[i], payloads[#payloads + 1] = "+", ARGV[HEAD + 2 * i]
    if id then
      ids[id] = true
    end
  end
end

if #payloads > 0 then
  windows.append(box, payloads)
  windows.save(box)
  -- Only now, or half a script could turn away an item that it had not stored.
  for id in pairs(ids) do
    redis.call("ZADD", keys.item_ids, forget_at, id)
  end
  -- Each add clears as much as it brings, so ids stay bounded with no worker running.
  windows.expire_ids(#payloads)
end
profile.count("shed", #letters < offered and offered - #letters + behind or 0)
profile.wake_if_stirred()
receipts.file(sender, number, table.concat(letters))
return profile.finish(table.concat(letters))

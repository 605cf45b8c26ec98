-- Adds items to one key's buffer, in order, as far as max_queue and key_max_queue allow.
--
-- Args   sender, number   see dedup.lua
--        tasks            the window's name and then its aliases, joined by spaces
--        key
--        behind           how many more items the sender holds behind these
--        max_items, overlap, quiet_ms, max_wait_ms, remember_ms
--        uploads          blobs of items, by their place in the lists, from 1; see blobs.lua
-- Lists  ids, payloads    1,000 at most. The id is "" for an item that has none. items.lua gives a payload's form.
-- Reply  letters          one for each item until the queue was full: "+" added, "=" its id was seen before
--        maintain_first   set if nothing was done
-- Cost   O(items * tasks + log keys)
local backlog = require("admission.lib.backlog")
local buffers = require("windows.lib.buffers")
local clock = require("core.clock")
local enqueue = require("jobs.lib.enqueue")
local key_limits = require("admission.lib.key_limits")
local profile = require("core.profile")
local util = require("core.util")

-- One command takes no more than this.
local MOST_EXPIRED = 5000

local tasks, offered_ids, offered = util.words(args.tasks), lists.ids, lists.payloads

-- An id is kept under each of the window's names, since code that has only one of them may see it again.
local function member(task, id)
  return task .. "/" .. args.key .. "/" .. id
end

local function was_seen(id)
  for _, task in ipairs(tasks) do
    if tonumber(redis.call("ZSCORE", keys.item_ids, member(task, id)) or 0) > clock.ms then
      return true
    end
  end
  return false
end

local function add()
  local room, buffer = enqueue.room(#offered), buffers.find(tasks, args.key)
  buffer.max_items, buffer.overlap = args.max_items + 0, args.overlap + 0
  buffer.quiet, buffer.max_wait, buffer.remember = args.quiet_ms + 0, args.max_wait_ms + 0, args.remember_ms + 0
  room = math.min(room, (key_limits.max_queue(args.key) or math.huge) - (buffer.next - buffer.first))

  local letters, payloads, places, ids = {}, {}, {}, {}
  for i, payload in ipairs(offered) do
    local id = offered_ids[i] ~= "" and offered_ids[i]
    if id and (ids[id] or was_seen(id)) then
      letters[i] = "="
    elseif #payloads >= room then
      profile.count("shed", #offered - i + 1 + args.behind)
      break
    else
      letters[i], places[#payloads + 1], payloads[#payloads + 1] = "+", i, payload
      if id then
        ids[id] = true
      end
    end
  end

  if #payloads > 0 then
    buffers.append(buffer, payloads, places)
    buffers.link(buffer, tasks)
    buffers.save(buffer)
    -- Only now, or half a script could turn away an item that it had not stored.
    local forget_at = string.format("%d", clock.ms + buffer.remember)
    for id in pairs(ids) do
      for _, task in ipairs(tasks) do
        redis.call("ZADD", keys.item_ids, forget_at, member(task, id))
      end
    end
    -- Each call clears as much as it brings, so ids stay bounded with no worker running.
    buffers.expire_ids(math.min(#payloads * #tasks, MOST_EXPIRED))
  end
  return table.concat(letters)
end

local function answer(letters)
  reply.letters = letters
end

return backlog.take_in(add, answer)

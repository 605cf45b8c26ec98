-- Fills a batch from subqueues that take turns, a job from each in every round. It reads each subqueue that it comes to
-- about once, and writes what has changed for all of them together.
local bulk = require("core.bulk")
local dequeue = require("queue.lib.dequeue")
local turns = require("queue.lib.turns")

-- Each priority costs several commands, so one call goes through at most this many.
local MAX_PRIORITIES = 32

local rounds = {}

-- Moves on to a subqueue's next entry, and notes its priority. If that needs a read, it reads ahead for `share` jobs.
local function advance(subqueue, share)
  local name, page = subqueue.name, subqueue.page
  if page and subqueue.at < subqueue.asked then
    subqueue.at = subqueue.at + 1
  else
    local from, asked = page and "(" .. page[subqueue.at] or "[" .. name, math.min(share, subqueue.room) + 1
    page = redis.call("ZRANGEBYLEX", keys.queue, from, "(" .. name .. "\255", "LIMIT", "0", string.format("%d", asked))
    subqueue.page, subqueue.at, subqueue.asked = page, 1, asked
  end
  local entry = page[subqueue.at]
  subqueue.priority = entry and string.sub(entry, #name + 1, #name + 2) or false
end

-- Takes a job from each subqueue of the line in turn, and goes round again while they have more of this priority.
-- Returns the entries that leave the queue.
local function go_round(batch, known, line)
  local ids, priority, removed, job_keys, keyed_ids = batch.ids, line[1].priority, {}, {}, {}
  -- A line that could fill the batch may not have all the subqueues, so none of it gets a second turn.
  local is_whole, at = #line < batch.limit - #ids, 1
  while line[at] and dequeue.has_room(batch) do
    local each, count = line[at], #ids
    local share = math.ceil((batch.limit - count) / (#line - at + 1))
    if not each.page then
      each.room = turns.room(each.key)
      advance(each, share)
    end
    local entry = each.priority == priority and each.room > 0 and each.page[each.at]
    if not entry then
      at = at + 1
    elseif dequeue.offer(batch, known, entry) then
      removed[#removed + 1] = entry
      if #ids > count then
        each.served, each.room, at = at, each.room - 1, at + 1
        line[#line + 1] = is_whole and each or nil
        if each.key ~= "" then
          job_keys[#keyed_ids + 1], keyed_ids[#keyed_ids + 1] = each.key, ids[count + 1]
        end
      else
        -- A job that is set aside may hold up its key.
        each.room = math.min(each.room, turns.room(each.key))
      end
      advance(each, share)
    end
  end
  turns.count_all_as_running(job_keys, keyed_ids)
  return removed
end

-- Jobs without a key take turns as if they shared one.
function rounds.fill(batch, known, domain)
  turns.update(domain, "")
  for _ = 1, MAX_PRIORITIES do
    local line = dequeue.has_room(batch) and turns.next(domain, batch.limit - #batch.ids) or {}
    if #line == 0 then
      break
    end
    local passed, visited = batch.passed, {}
    bulk.call_with("ZREM", keys.queue, go_round(batch, known, line))
    -- Their new turns follow the order in which they were last served.
    for at, each in ipairs(line) do
      if each.served == at or each.page and not each.served then
        visited[#visited + 1] = each
      end
    end
    -- A window that expires may queue the next one, so what was read before that may be out of date.
    if batch.passed > passed then
      turns.update_all(visited)
    else
      turns.store(visited)
    end
  end
end

return rounds

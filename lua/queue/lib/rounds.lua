-- Fills a claim from subqueues that take turns, a job from each in every round. It reads each subqueue that it comes to
-- about once, and writes what has changed for all of them together.
local bulk = require("core.bulk")
local dequeue = require("queue.lib.dequeue")
local entries = require("jobs.lib.entries")
local key_counts = require("admission.lib.key_counts")
local key_limits = require("admission.lib.key_limits")
local turns = require("queue.lib.turns")
local util = require("core.util")

-- Each priority costs several commands, so one call goes through at most this many.
local MOST_PRIORITIES = 32
-- One script reads at most this many subqueues. With limits on keys each costs more, here and when its job is settled.
local MOST_SUBQUEUES = 128
local MOST_WITH_LIMITS = 96

local rounds = {}

local has_limits = key_limits.has_any
local subqueues_left = has_limits and MOST_WITH_LIMITS or MOST_SUBQUEUES
local sub, huge = string.sub, math.huge

-- Reads a subqueue's entries from `from` on: enough for `share` jobs, and one more that gives its next turn.
local function read_page(subqueue, from, share)
  local most = subqueue.room < subqueue.starts and subqueue.room or subqueue.starts
  local asked = (share < most and share or most) + 1
  local page = redis.call("ZRANGEBYLEX", keys.queue, from, "(" .. subqueue.name .. "\255",
    "LIMIT", "0", asked == 2 and "2" or string.format("%d", asked))
  subqueue.page, subqueue.at, subqueue.asked = page, 1, asked
  return page[1]
end

-- Takes a job from each subqueue of the line in turn. It goes round again, until each has given `most_each` or has no
-- more. Returns the entries that leave the queue.
local function go_round(claim, known, line, most_each)
  local ids, priority, offer, may_offer = claim.ids, line[1].priority, dequeue.offer, turns.may_offer
  local removed, job_keys, keyed_ids, weights, removed_count, keyed_count = {}, {}, {}, nil, 0, 0
  local at, last, count, is_limited, is_timed = 1, #line, #ids, has_limits, key_limits.is_timed
  while at <= last and count < claim.limit do
    local each = line[at]
    local share = most_each <= 2 and most_each or math.ceil((claim.limit - count) / (last - at + 1))
    local key, name = each.key, each.name
    if not each.page then
      each.room, each.starts = is_limited and key_counts.room(key) or huge, is_timed and key_counts.starts(key) or huge
      local head = read_page(each, "[" .. name, share)
      each.priority = head and sub(head, #name + 1, #name + 2)
      each.may_start = not is_limited or may_offer(each, head)
    end
    local entry = each.priority == priority and each.may_start and each.page[each.at]
    if not entry then
      at = at + 1
    elseif each.starts < huge and claim.short then
      -- A rate decides on every start, so this job cannot be reserved, and no other may overtake it.
      claim.limit = count
    elseif offer(claim, known, entry) then
      removed_count = removed_count + 1
      removed[removed_count], each.at = entry, each.at + 1
      local id = ids[count + 1]
      if id then
        each.served, at, count = at, at + 1, count + 1
        each.taken = (each.taken or 0) + 1
        if each.taken < most_each then
          last, line[last + 1] = last + 1, each
        end
        if key ~= "" then
          -- A claim has no extra weight until it has taken a job with resources.
          local weight = claim.extra_weight and entries.weight(entry) or 1
          keyed_count, each.room, each.starts = keyed_count + 1, each.room - weight, each.starts - 1
          job_keys[keyed_count], keyed_ids[keyed_count] = key, id
          if weight > 1 then
            weights = weights or {}
            weights[keyed_count] = weight
          end
        end
      elseif dequeue.has_room(claim) then
        -- A job that is set aside may hold up its key.
        each.room = math.min(each.room, key_counts.room(key))
      else
        break
      end
      local head = each.page[each.at] or each.at > each.asked and read_page(each, "(" .. entry, share)
      each.priority = head and sub(head, #name + 1, #name + 2)
      each.may_start = not is_limited or may_offer(each, head)
    end
  end
  key_counts.count_starts(job_keys, keyed_ids, weights)
  return removed
end

-- Jobs without a key take turns as if they shared one.
function rounds.fill(claim, known, domain)
  if util.first(keys.queue, entries.subqueue(domain, ""), 1)[1] then
    turns.update(domain, "")
  end
  -- Two jobs a turn halve the cost. A key then waits for one more job of each other, which must take only milliseconds.
  local per_turn = claim.reservable and util.count(keys.turns, domain .. "/") <= claim.reservable and 2 or 1
  for _ = 1, MOST_PRIORITIES do
    -- A batch may need a job of each of more keys, and passes them once before it opens. Its size bounds the work.
    local most = dequeue.has_room(claim)
      and math.min(math.ceil((claim.limit - #claim.ids) / per_turn), claim.most_slots and huge or subqueues_left) or 0
    local line = most > 0 and turns.next(domain, most) or {}
    if #line == 0 then
      break
    end
    local passed, visited, count = claim.passed, {}, 0
    -- A shorter line has all the subqueues of its priority.
    bulk.call_with("ZREM", keys.queue, go_round(claim, known, line, #line < most and math.huge or per_turn))
    -- Their new turns follow the order in which they were last served.
    for at = 1, #line do
      local each = line[at]
      if each.served == at or each.page and not each.served then
        count, visited[count + 1] = count + 1, each
      end
    end
    subqueues_left = subqueues_left - count
    -- Passing a job over can run hooks or end the round early, so what was read before may be out of date.
    if claim.passed > passed then
      turns.update_all(visited)
    else
      turns.store(visited)
    end
  end
end

return rounds

-- Reads the outcomes that callers wait for.
--
-- Args   largest   the size of the largest outcome to send, or 0 for any. Its blob does not count.
--        ahead     up to 500 more ids, with spaces between them. Nobody waits for these yet.
-- Lists  ids       500 at most
-- Reply  answers   for each of the first ids its outcome, or else "large", "unfinished" or "missing". If the last id
--                  has an outcome, those of the first ids of `ahead` follow, even if their time is up.
--        now_ms
local clock = require("core.clock")
local outcomes = require("outcomes.lib.outcomes")

-- The list stops short once this much has been read.
local MAX_BYTES = 1048576
local MAX_BYTES_AHEAD = 262144

local collecting = {}

local function read_ahead(answers, largest, work)
  local ids, count = {}, 0
  for id in string.gmatch(args.ahead, "%S+") do
    local size = redis.call("HSTRLEN", keys.outcomes, id)
    work = work + size
    if size == 0 or size > largest or work > MAX_BYTES_AHEAD then
      break
    end
    count = count + 1
    ids[count] = id
  end
  if count > 0 then
    local before, stored = #answers, redis.call("HMGET", keys.outcomes, unpack(ids))
    for i = 1, count do
      answers[before + i] = stored[i]
    end
    reply.now_ms = clock.ms
  end
end

local function answer_for(id, size, largest)
  if largest > 0 and size > largest then
    return "large"
  elseif size > 0 then
    return outcomes.readable(id) or "missing"
  end
  return redis.call("HEXISTS", keys.jobs, id) == 1 and "unfinished" or "missing"
end

-- `on_unfinished` is called with the id of each job that has no outcome. It returns its cost, as the number of bytes
-- that would take as long to read, or nil to leave the reply without answers.
function collecting.answer(on_unfinished)
  local ids, largest, answers, work = lists.ids, tonumber(args.largest), {}, 0
  for i, id in ipairs(ids) do
    local size = redis.call("HSTRLEN", keys.outcomes, id)
    local bytes = size > 0 and 0 or on_unfinished(id)
    if not bytes then
      return
    end
    answers[i] = answer_for(id, bytes > 0 and redis.call("HSTRLEN", keys.outcomes, id) or size, largest)
    work = work + bytes + #answers[i]
    if work > MAX_BYTES then
      break
    elseif i == #ids and size > 0 and args.ahead ~= "" then
      read_ahead(answers, largest, work)
    end
  end
  reply.answers = answers
end

return collecting

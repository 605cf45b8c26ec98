-- Takes in jobs of one task that have terms, in order, as far as max_queue and key_max_queue allow, and
-- sheds the rest.
--
-- ARGV   sender, request number, task, how many more jobs the sender holds behind these, terms,
--        then an id and a payload for each job (250 at most)
--        Terms are JSON: those of lib/intake.lua, and
--          keys          one for each job
--          submitted_by  the id of the job that is submitting, if it is of this profile
--          dispatch      a worker's name: lease the job to it now, if it may start and nothing waits ahead
-- Reply  nil if tend.lua must run first; else a verdict, and for "leased" lib/handover.lua's list. The verdict is
--          <a letter for each job>  "+" accepted, "k" shed as its key is full; it stops at a full queue
--          "same <id>"              an unfinished job has the same unique value
--          "open"                   it is a call, and the breaker is open
--          "leased <token> <lease in ms>"
-- Cost   O(jobs * log backlog)
local entries = require("lib.entries")
local intake = require("lib.intake")
local keys = require("lib.keys")
local profile = require("lib.profile")
local receipts = require("lib.receipts")

local sender, number, task, behind = ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4])
local HEAD = 5
local offered = (#ARGV - HEAD) / 2

local function job(i)
  return ARGV[HEAD + 2 * i - 1], ARGV[HEAD + 2 * i]
end

local function reply(verdict)
  local token = string.match(verdict, "^leased (%d+)")
  return { verdict, token and require("lib.handover").again({ (job(1)) }, token) }
end

local function submit_with(terms, domain)
  local queue, tenants = require("lib.queue"), require("lib.tenants")
  local room, letters, firsts = intake.room(offered), {}, 0
  local stirred, due = profile.stirred, intake.due_ms(terms)
  for i = 1, offered do
    local key = terms.keys and terms.keys[i] or ""
    if room == 0 then
      break
    elseif tenants.is_full(key) then
      letters[i] = "k"
    else
      local id, payload = job(i)
      firsts = firsts + (entries.is_empty(keys.queue, domain, key) and 1 or 0)
      queue.delay(intake.store(id, task, payload, domain, key, terms), due)
      letters[i], room = "+", room - 1
    end
  end
  profile.stirred = stirred
  if firsts > 0 and due <= require("lib.clock").ms then
    require("lib.baton").hand_out(domain, firsts)
  end
  return table.concat(letters)
end

local function lease_now(terms, domain)
  local gate, tenants = require("lib.gate"), require("lib.tenants")
  local key = terms.keys and terms.keys[1] or ""
  -- There may be no worker to do either.
  require("lib.recovery").step(200)
  require("lib.queue").promote()
  if require("lib.picking").survey({ task }, domain) > 0 or not entries.is_empty(keys.queue, domain, key)
    or tenants.room(key) == 0 or require("lib.shares").allowance(domain, gate.room_for_jobs(), 1) == 0 then
    return nil
  end
  local id, payload = job(1)
  local _, token = gate.pass({ id }, { intake.store(id, task, payload, domain, key, terms) }, terms.dispatch, domain)
  if key ~= "" then
    tenants.take_seat(key, id)
  end
  profile.count("submitted", 1)
  return string.format("leased %d %d", token, profile.lease)
end

-- A call may be the breaker's trial, if no other job is there to be.
local function meets_open_breaker(domain)
  local state = require("lib.breaker").state()
  return state ~= "closed" and (state ~= "half-open" or require("lib.picking").survey({ task }, domain) > 0)
end

-- A running job that submits its own unique value is making its successor, and hands the value on.
local function unfinished_twin(terms)
  local id = redis.call("HGET", keys.unique, terms.unique)
  if not id or id == terms.submitted_by then
    return nil
  end
  require("lib.endings").expire_if_due(id)
  return redis.call("HEXISTS", keys.jobs, id) == 1 and redis.call("HEXISTS", keys.outcomes, id) == 0 and id
end

local function submit()
  local terms = cjson.decode(ARGV[5])
  local domain, twin = intake.domain(terms), terms.unique and unfinished_twin(terms)
  if twin then
    return "same " .. twin
  elseif terms.call and profile.breaker and meets_open_breaker(domain) then
    profile.count("rejected", 1)
    return "open"
  end
  local leased = terms.dispatch and lease_now(terms, domain)
  if leased then
    return leased
  end
  local letters = submit_with(terms, domain)
  local _, accepted = string.gsub(letters, "%+", "")
  profile.count("submitted", accepted)
  profile.count("shed", offered - accepted + (#letters < offered and behind or 0))
  return letters
end

if profile.refusal() then
  return profile.refusal()
end
local verdict = receipts.find(sender, number)
if verdict then
  profile.begin_even_if_full()
elseif profile.intake_refusal() ~= nil then
  return profile.intake_refusal()
else
  profile.begin()
  verdict = submit()
  profile.wake_if_stirred()
  receipts.file(sender, number, verdict)
end
return profile.finish(reply(verdict))

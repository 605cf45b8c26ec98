-- Takes in jobs of one task, in order, as far as max_queue and key_max_queue allow, and sheds the rest.
--
-- Args   sender, number   see dedup.lua
--        task
--        behind           see push.lua
--        uploads          blobs of arguments, by their place in the lists, from 1; see blobs.lua
--        options          JSON: those of enqueue.lua, and
--                           keys          one for each job
--                           needs         the resources of each job
--                           chosen_ids    the sender chose the ids, so a job may exist already
--                           submitted_by  the id of the job that is submitting, if it is of this profile
--                           until_start   a job that has started is no twin
--                           dispatch      a worker's name: lease the job to it, if it may start and none waits ahead
--                           withdrawn     take in nothing. Sent under the number of an unanswered request, it either
--                                         brings that answer, or keeps that request from being carried out.
-- Lists  ids, envelopes   250 at most
-- Reply  letters          one for each job until the queue was full: "+" accepted, "=" a job with that id exists,
--                         "k" shed as its key is full
--        twin             the id of an unfinished job with the same unique value
--        breaker_open     set if it is a call that the breaker turned away
--        lease_ms         set if the job was leased, with the fields of claims.lua
--        maintain_first   set if nothing was done
-- Cost   O(jobs * log backlog)
local admission = require("admission.lib.admission")
local backlog = require("admission.lib.backlog")
local blobs = require("core.blobs")
local breaker = require("admission.lib.breaker")
local chosen_ids = require("jobs.lib.chosen_ids")
local claims = require("leases.lib.claims")
local dequeue = require("queue.lib.dequeue")
local enqueue = require("jobs.lib.enqueue")
local entries = require("jobs.lib.entries")
local fast_paths = require("core.fast_paths")
local key_counts = require("admission.lib.key_counts")
local profile = require("core.profile")
local queue = require("queue.lib.queue")
local recovery = require("leases.lib.recovery")
local resources = require("admission.lib.resources")
local shares = require("admission.lib.shares")
local unique = require("jobs.lib.unique")
local util = require("core.util")

local ids, envelopes, options = lists.ids, lists.envelopes, cjson.decode(args.options)

local function key_of(i)
  return options.keys and options.keys[i] or ""
end

local function resources_of(i)
  return options.needs and options.needs[i] or ""
end

local function refusal()
  for i = 1, #ids do
    local found = resources.refusal(resources.over_limit_with(resources_of(i), key_of(i)))
    if found then
      return found
    end
  end
end

local function store(i, domain)
  local job = { id = ids[i], task = args.task, domain = domain, key = key_of(i), envelope = envelopes[i] }
  job.resources = resources_of(i)
  job.apart = args.uploads ~= "" and blobs.attach(i, "job " .. job.id) or 0
  profile.count("submitted", 1)
  return enqueue.store(job, options)
end

local function is_subqueue_empty(domain, key)
  return #util.first(keys.queue, entries.subqueue(domain, key), 1) == 0
end

local function queue_all(domain)
  local room, letters, shed = enqueue.room(#ids), {}, 0
  local stored, is_stored = {}, {}
  for i = 1, #ids do
    -- A job of this request has no place yet, so is_taken must not end it.
    if options.chosen_ids and (is_stored[ids[i]] or chosen_ids.is_taken(ids[i])) then
      letters[i] = "="
    elseif room == 0 then
      shed = shed + #ids - i + 1 + (tonumber(args.behind) or 0)
      break
    elseif options.keys and key_counts.is_full(key_of(i)) then
      letters[i], shed = "k", shed + 1
    else
      stored[#stored + 1], is_stored[ids[i]] = store(i, domain), true
      letters[i], room = "+", room - 1
    end
  end
  profile.count("shed", args.behind == "" and 0 or shed)
  enqueue.place(stored, enqueue.due_ms(options))
  return table.concat(letters)
end

local function must_wait(domain, key)
  queue.promote()
  return dequeue.survey({ args.task }, domain) > 0 or not is_subqueue_empty(domain, key)
    or key ~= "" and not key_counts.may_start(key, entries.weight_in(resources_of(1)), domain)
end

-- Returns the token, if the job may start.
local function lease_now(domain)
  local key = key_of(1)
  -- There may be no worker to do either.
  recovery.step(200)
  local is_alone = key == "" and redis.call("EXISTS", keys.queue) == 0 and fast_paths.has_only_queue()
  if not is_alone and must_wait(domain, key) then
    return nil
  end
  local starts, room = admission.room_for_jobs(), admission.free_budget()
  if not is_alone then
    starts, room = shares.allowance(domain, starts, 1, room)
  end
  if starts == 0 or options.chosen_ids and chosen_ids.is_taken(ids[1]) then
    return nil
  end
  local claim = admission.grant_one(domain, room, ids[1], resources_of(1), options.dispatch, domain, function()
    return store(1, domain)
  end)
  if claim.token then
    claims.reply_with(claim.ids, claim.granted, 0)
  end
  if claim.token and key ~= "" then
    key_counts.count_start(key, ids[1], entries.weight_in(resources_of(1)))
  end
  return claim.token
end

-- A call may be the breaker's trial, if no other job is there to be.
local function meets_open_breaker(domain)
  local state = breaker.state()
  return state ~= "closed" and (state ~= "half-open" or dequeue.survey({ args.task }, domain) > 0)
end

local function submit()
  local domain, twin = enqueue.domain(options), options.unique and unique.twin(options)
  if options.withdrawn then
    return "queued "
  elseif twin then
    return "twin " .. twin
  elseif options.call and profile.breaker and meets_open_breaker(domain)
    and not (options.chosen_ids and chosen_ids.is_taken(ids[1])) then
    profile.count("rejected", 1)
    return "open "
  end
  local token = options.dispatch and lease_now(domain)
  return token and string.format("leased %d", token) or "queued " .. queue_all(domain)
end

local function answer(summary, is_repeat)
  local what, detail = string.match(summary, "^(%a+) (.*)")
  reply.letters = what == "queued" and detail or what == "leased" and "+" or ""
  reply.twin, reply.breaker_open = what == "twin" and detail, what == "open"
  reply.lease_ms = what == "leased" and profile.lease
  if what == "leased" and is_repeat then
    claims.reply_again({ ids[1] }, detail)
  end
end

return backlog.take_in(submit, answer, options.needs and refusal)

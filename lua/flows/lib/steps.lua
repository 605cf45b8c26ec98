-- The jobs of steps, in the profile that runs them. Such a job's entry has the option "step=<the flow's home>".
local bulk = require("core.bulk")
local effort = require("flows.lib.effort")
local enqueue = require("jobs.lib.enqueue")
local entries = require("jobs.lib.entries")
local errors = require("jobs.lib.errors")
local flows = require("flows.lib.flows")
local outbox = require("flows.lib.outbox")
local outcomes = require("outcomes.lib.outcomes")
local pending = require("queue.lib.pending")
local profile = require("core.profile")
local retention = require("outcomes.lib.retention")
local revival = require("jobs.lib.revival")
local terminate = require("jobs.lib.terminate")
local util = require("core.util")
local values = require("flows.lib.values")

local steps = {}

local options_by_text, has_restarts = {}, nil

function steps.report(home, id, outcome)
  outbox.post(home, "ended", id, values.of_outcome(id, outcome))
end

function steps.note_revived(entry)
  local home = entries.option(entry, "step")
  if home then
    outbox.post(home, "resumed", (entries.read(entry)), "")
  end
end

local function store(id, body)
  local home, task, stamp, marks, text, start = string.match(body, "^([^ ]+) ([^ ]+) (%d+) [^ ]+ (..) ([^\n]*)\n()")
  options_by_text[text] = options_by_text[text] or cjson.decode(text)
  local options, envelope = options_by_text[text], string.sub(body, start)
  options.step, options.fetches = home, string.find(envelope, '^{"home":') and true
  options.handled, options.grouped = string.sub(marks, 1, 1) == "h", string.sub(marks, 2) == "g"
  effort.add(0.7)
  return enqueue.store({
    id = id, task = task, domain = enqueue.domain(options), key = options.key or "", envelope = envelope,
    stamp = stamp + 0,
  }, options)
end

-- For a step whose job has an outcome. Returns whether to make the job anew.
local function start_again(id, body, outcome)
  local home, again = string.match(body, "^([^ ]+) [^ ]+ %d+ ([^ ]+)")
  effort.add(3)
  if again == "never" or again ~= "always" and outcomes.state(outcome) == "succeeded" then
    steps.report(home, id, outcome)
    return false
  elseif again ~= "always" and revival.revive(id) then
    return false
  end
  retention.forget_now({ id })
  outbox.post(home, "resumed", id, "")
  return true
end

-- The body of a message is "<home> <task> <stamp> <again> <marks> <options>\n<envelope>". `again` says whether to run
-- a step that has run before: "never", "unless_succeeded" or "always". One whose earlier work has not stopped yet waits
-- for that, in `step_restarts`. The marks are "h" and "g", or "-" for each, for the options `handled` and `grouped`.
function steps.start(ids, bodies)
  local stored, is_stored = {}, {}
  local known, ended = redis.call("HMGET", keys.jobs, unpack(ids)), redis.call("HMGET", keys.outcomes, unpack(ids))
  local leased = redis.call("HMGET", keys.lease_records, unpack(ids))
  for i, id in ipairs(ids) do
    local is_new = not is_stored[id] and (ended[i] or not known[i])
    if is_new and leased[i] then
      redis.call("HSET", keys.step_restarts, id, bodies[i])
      has_restarts = true
    elseif is_new and (not ended[i] or start_again(id, bodies[i], ended[i])) then
      stored[#stored + 1] = store(id, bodies[i])
      profile.count("submitted", 1)
    end
    is_stored[id] = true
  end
  pending.add_all(stored)
end

local function any_restarts()
  if has_restarts == nil then
    has_restarts = redis.call("EXISTS", keys.step_restarts) == 1
  end
  return has_restarts
end

local function take_restart(id)
  local body = any_restarts() and redis.call("HGET", keys.step_restarts, id)
  return body and redis.call("HDEL", keys.step_restarts, id) and body
end

function steps.restart(id)
  local body = take_restart(id)
  if body then
    outbox.post_own("start", id, body)
  end
end

function steps.note_stopped(entry)
  return any_restarts() and steps.restart((entries.read(entry)))
end

-- A step that has begun, in a flow that was halted, becomes a dead letter. So it keeps its checkpoint for a retry, or
-- the flow that it returned.
local function stop(id, flow_state)
  local entry, lease = terminate.find(id)
  local has_begun = entry and (lease and not lease.is_reserved or entries.option(entry, "flow"))
  if has_begun and flow_state == "halted" then
    terminate.stop(entry, lease, "expired", "JobExpired", "its flow ended while it ran")
  elseif entry then
    terminate.stop(entry, lease, "cancelled", "JobCancelled", "its flow has ended")
  else
    flows.halt_if_failed(id)
  end
  effort.add(entry and 3 or 0.3)
end

-- The body of a message is the state of the flow.
function steps.cancel(ids, bodies)
  local seen = {}
  for i, id in ipairs(ids) do
    local restart = take_restart(id)
    if restart then
      local failure = errors.write("JobCancelled", "its flow has ended", "")
      outbox.post(string.match(restart, "^[^ ]+"), "ended", id, values.failure("cancelled", id, "-", failure))
    elseif not seen[id] then
      stop(id, bodies[i])
    end
    seen[id] = true
  end
  outcomes.commit()
end

-- The body of a message is its weight, if it has one; see outbox.post.
function steps.forget(ids, bodies)
  local distinct = {}
  for _, weight in ipairs(bodies) do
    effort.add_bytes(5 * (tonumber(weight) or 0))
  end
  for id in pairs(util.set(ids)) do
    distinct[#distinct + 1] = id
    if util.has(keys.jobs, id) then
      stop(id)
    end
  end
  bulk.call_with("HDEL", keys.step_restarts, distinct)
  outcomes.commit()
  effort.add(#distinct / 2)
  retention.forget_now(distinct)
end

return steps

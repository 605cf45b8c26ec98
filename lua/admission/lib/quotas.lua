-- Quotas: the jobs that start within any span of `per` cost at most the amount. The setting is words of the form
-- "<name>:<amount>:<per in ms>".
--
-- Each quota has a log, which is a list: its debt, and then for each bucket of starts the time until which its last
-- one counts, and its cost. The debt is what corrections have added beyond the amount. It takes the place of whatever
-- stops counting, so none of it is forgiven. All the logs are one JSON object, so half a script cannot leave half of
-- one.
local clock = require("core.clock")
local profile = require("core.profile")
local util = require("core.util")

local BUCKETS = 100
-- An API sees a call a little after the job's start, so a start counts for longer than `per`.
local MARGIN_SHARE = 0.025
local LEAST_MARGIN_MS = 10
local MOST_MARGIN_MS = 1000
-- Fractions do not add up exactly.
local TOLERANCE = 0.0000000000001

local quotas = {}

local all, by_name, has_changed = {}, {}, false

-- Until when a start within this ms counts.
local function counts_until(quota, ms)
  return ms + 1 + quota.span
end

local function append(quota, ends, cost)
  local log = quota.log
  local last = #log
  if cost == 0 then
    return
  elseif last > 1 and log[last - 1] >= ends - ends % quota.bucket_ms then
    log[last - 1], log[last] = math.max(log[last - 1], ends), log[last] + cost
  else
    log[last + 1], log[last + 2] = ends, cost
  end
  quota.used = quota.used + cost
end

local function pay_debt(quota)
  local paid = math.max(0, math.min(quota.log[1], quota.amount - quota.used))
  quota.log[1] = quota.log[1] - paid
  append(quota, counts_until(quota, clock.ms), paid)
end

-- After `per` has changed, each start counts for the new span.
local function change_span(quota, stored, old_span)
  local latest = counts_until(quota, clock.ms)
  for at = 2, #stored, 2 do
    stored[at] = math.min(stored[at] - old_span + quota.span, latest)
  end
  has_changed = true
end

-- Whenever a bucket's time is up, as much of the debt takes its place.
local function renew(quota, log)
  local spans, at = math.max(0, math.floor((clock.ms - log[#log - 1]) / quota.span)), 2
  -- Every bucket has done that for this many whole spans.
  for i = 2, #log, 2 do
    log[1], log[i] = math.max(0, log[1] - spans * log[i + 1]), log[i] + spans * quota.span
  end
  while log[1] > 0 and log[at] and log[at] <= clock.ms do
    local paid = math.min(log[1], log[at + 1])
    if paid > 0 then
      local ends = math.ceil((log[at] + quota.span) / quota.bucket_ms) * quota.bucket_ms
      log[1], log[#log + 1], log[#log + 2] = log[1] - paid, math.max(ends, log[#log - 1]), paid
    end
    at = at + 2
  end
end

local function load(quota, stored)
  if stored[1] > 0 and stored[2] then
    renew(quota, stored)
  end
  local debt, at = stored[1], 2
  while stored[at] and stored[at] <= clock.ms do
    at = at + 2
  end
  local log, used = { debt, unpack(stored, at) }, 0
  for i = 3, #log, 2 do
    used = used + log[i]
  end
  quota.log, quota.used = log, used
  if debt > 0 then
    pay_debt(quota)
  end
end

for name, amount, per in string.gmatch(profile.quotas, "([^ :]+):([^ :]+):(%d+)") do
  local margin = math.max(LEAST_MARGIN_MS, math.min(math.floor(per * MARGIN_SHARE), MOST_MARGIN_MS))
  by_name[name] = {
    name = name, amount = amount + 0, per_ms = per + 0, span = per + margin, bucket_ms = math.ceil(per / BUCKETS),
    most = amount * (1 + TOLERANCE), default = math.min(1, amount + 0),
    pattern = "[+,]" .. string.gsub(name, "%-", "%%-") .. ":([^, ]+)",
  }
  all[#all + 1] = by_name[name]
end

local function load_all()
  if not all[1].log then
    local stored = cjson.decode(redis.call("HGET", keys.state, "quota_logs") or "{}")
    for _, quota in ipairs(all) do
      local own = stored[quota.name] or { span = quota.span, log = { 0 } }
      if own.span ~= quota.span then
        change_span(quota, own.log, own.span)
      end
      load(quota, own.log)
    end
  end
end

-- Takes a job's resources as entries.read gives them. Returns nil if they do not name the quota.
local function cost_of(resources, quota)
  local amount = resources ~= "" and string.match(resources, quota.pattern)
  return amount and amount + 0 or nil
end

-- If no span could hold a cost in these resources, which may be those of several jobs: the quota's name, the
-- cost and the amount.
function quotas.exceeded(resources)
  for i = 1, #all do
    local quota = all[i]
    for cost in string.gmatch(resources, quota.pattern) do
      if cost + 0 > quota.most then
        return quota.name, cost + 0, quota.amount
      end
    end
  end
end

-- The ms until `needed` fits, or at least until that is worth asking again.
local function wait_for(quota, needed)
  local log = quota.log
  local excess, ends = quota.used + log[1] + needed - quota.most, clock.ms + quota.span
  for at = 2, #log, 2 do
    excess, ends = excess - log[at + 1], log[at]
    if excess <= 0 then
      break
    end
  end
  return ends - clock.ms
end

-- Counts a start that is at most `late_ms` from now, or else returns the ms to wait. A job costs 1 of a quota that it
-- does not name, unless it `joins` a batch. Room is left for each of the resources that are `ahead`.
function quotas.take(resources, joins, ahead, late_ms)
  load_all()
  local wait
  for i = 1, #all do
    local quota = all[i]
    local needed = cost_of(resources, quota) or joins and 0 or quota.default
    quota.next_cost = needed
    for other = 1, needed > 0 and #ahead or 0 do
      needed = needed + (cost_of(ahead[other], quota) or quota.default)
    end
    if needed > 0 and quota.used + needed > quota.most then
      wait = math.max(wait or 0, wait_for(quota, needed))
    end
  end
  for i = 1, wait and 0 or #all do
    local quota = all[i]
    append(quota, counts_until(quota, clock.ms + late_ms), quota.next_cost)
    has_changed = true
  end
  return wait
end

-- A start may have been counted in a later bucket than its own. Taking from an earlier one errs on the safe side.
local function give_back(quota, started_ms, amount)
  local log, ends = quota.log, counts_until(quota, started_ms)
  local at = ends > clock.ms and 2 or math.huge
  while at < #log and amount > 0 do
    local part = log[at] >= ends and math.min(amount, log[at + 1]) or 0
    log[at + 1], quota.used, amount, at = log[at + 1] - part, quota.used - part, amount - part, at + 2
  end
end

-- Takes three words for each correction: when the job was leased, a quota, and how much more it cost than was counted.
function quotas.correct(text)
  load_all()
  local words = util.words(text)
  for i = 1, #words, 3 do
    local quota, change = by_name[words[i + 1]], words[i + 2] + 0
    if quota and change > 0 then
      quota.log[1] = quota.log[1] + change
    elseif quota then
      give_back(quota, words[i] + 0, -change)
      profile.wake_needed = profile.wake_needed or redis.call("EXISTS", keys.demand) == 1
    end
    if quota then
      pay_debt(quota)
      has_changed = true
    end
  end
end

-- Writes what has been taken and corrected.
function quotas.store()
  if has_changed then
    local logs = {}
    for _, quota in ipairs(all) do
      logs[quota.name] = { span = quota.span, log = quota.log }
    end
    redis.call("HSET", keys.state, "quota_logs", cjson.encode(logs))
    has_changed = false
  end
end

-- For each quota its `name`, `amount` and `per_ms`, and how much is `used`, with any debt.
function quotas.read()
  load_all()
  local list = {}
  for i, quota in ipairs(all) do
    list[i] = { name = quota.name, amount = quota.amount, per_ms = quota.per_ms, used = quota.used + quota.log[1] }
  end
  return list
end

return quotas

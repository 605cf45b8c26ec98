-- Keeps an adaptive budget just above the capacity of the service that the jobs use.
--
-- Latency rises when the service is overloaded, but also when jobs get longer, and only an experiment tells the two
-- apart. So the unloaded latency is learned only below the capacity, and the search goes there whenever latency rises,
-- and now and then in any case. Its phases are
--   hold    the budget stays, until latency differs from what is expected, or it is time for a test
--   check   latency has risen, and it takes a sample that has only the new state of things
--   down    it has gone below what it takes to be the capacity
--   up      latency showed no load, so it has grown
--   nudge   it tries a little more than a ceiling
-- budget_moves.lua has the state. Thresholds are logarithms of ratios, so 0.2 is about 20%, or else standard errors.
local adaptive = require("admission.lib.adaptive")
local budget_moves = require("admission.lib.budget_moves")
local clock = require("core.clock")
local profile = require("core.profile")
local samples = require("admission.lib.samples")
local slots = require("leases.lib.slots")

-- The standard error at which a sample is good enough. A rough one will do after a while, and sooner in a hurry.
local ERROR = 0.1
local ROUGH_ERROR = 0.25
local ROUGH_AFTER_MS = 15000
local HURRY_MS = 2000
-- A lower budget is tried for up to this long, to see whether failures stop.
local FAILURES_MS = 6000
local FORGET_FAILURE_MS = 120000
local STALL_MS = 10000

local budget_search = {}

local search, small_step = budget_moves.search, budget_moves.SMALL_STEP

local function is_sure(reading, is_hurried)
  local error = samples.error(reading)
  return error < ERROR or error < ROUGH_ERROR and reading.took > (is_hurried and HURRY_MS or ROUGH_AFTER_MS)
end

local function is_unloaded(reading, errors)
  local rise, error = samples.compare(search.base, reading)
  return rise < math.max(0.07, errors * error)
end

local function is_below_base(reading)
  local rise, error = samples.compare(search.base, reading)
  return -rise > math.max(0.1, 3 * error)
end

-- How far the latency is above what was expected, as samples.compare gives it.
local function surprise(reading)
  local rise, error = samples.compare(search.base, reading)
  return rise - math.log(search.expected), error
end

local function has_latency_risen(reading)
  local rise, error = surprise(reading)
  return rise > math.max(0.2, 3 * error)
end

local function after_up(high)
  local low = search.last
  local rise, error = samples.compare(low, high)
  local run = math.log(high.usage / low.usage)
  local is_flat = run > 0.2 and rise < 0.07 + 0.5 * error
  -- While little is known, it errs on the high side, where it learns faster.
  local errors = samples.error(search.base) > 0.15 and 2.2 or 1.5
  local seems_unloaded = is_flat or is_unloaded(high, errors) and rise < math.max(0.5 * run, 2.5 * error)
  if is_below_base(high) then
    budget_moves.learn_base(high)
    return budget_moves.go_down(high, small_step, "jobs got shorter")
  elseif low.is_doubtful and rise > 0.75 * run and low.budget > budget_moves.lowest(low) then
    return budget_moves.go_down(low, 2, "latency rose with the budget")
  elseif is_flat or is_below_base(low) then
    budget_moves.learn_base(low)
  elseif run > 0.2 and rise > 0.7 * run then
    -- Some services get less done when they are overloaded.
    search.steepness = math.max(1, math.min(3, (rise - error) / run))
  end
  if not high.is_full and (run < 0.2 or seems_unloaded) then
    budget_moves.hold(math.max(low.budget, math.min(high.budget, math.ceil(1.3 * high.usage))), "the rest went unused")
  elseif seems_unloaded and not budget_moves.fails_more(low, high) then
    budget_moves.go_up(high, 2, "latency did not rise")
  elseif budget_moves.load(high) > 1.3 * math.exp(search.steepness * run + 2 * error) then
    budget_moves.go_below_capacity(high)
  else
    budget_moves.hold_at_capacity(high, is_unloaded(low, 1.5) and low or nil)
  end
end

-- Whether the lower budget's latency is nearer to what a lower capacity would give than to what longer jobs would.
local function has_capacity_fallen(low, high)
  local capacity = search.capacity or high.usage
  local if_fallen = math.max(search.base.latency, high.latency * low.usage / high.usage)
  local if_longer = high.latency * math.max(1, low.usage / capacity) / math.max(1, high.usage / capacity)
  return low.latency ^ 2 < if_fallen * if_longer
end

-- Whether the lower budget got as much done, so that it too may be above the capacity.
local function may_be_loaded(low, high)
  local fall, run = math.log(high.latency / low.latency), math.log(high.usage / low.usage)
  if is_below_base(low) then
    return fall > math.max(0.2, 0.6 * run)
  end
  return fall > math.max(0.2, run - 0.08) and not high.has_risen and search.steepness < 1.3
end

local function after_down(low)
  local high = search.last
  local _, error = samples.compare(low, high)
  if not low.is_full then
    budget_moves.hold(high.budget, "a test had too little work", budget_moves.load(high))
  elseif math.log(low.mean / high.mean) > math.max(0.2, 3 * error) then
    budget_moves.go_below_capacity(low)
  elseif high.has_risen and has_capacity_fallen(low, high) and not is_unloaded(low, 2) then
    if budget_moves.load(low) > 1.2 * budget_moves.headroom() then
      budget_moves.go_below_capacity(low)
    else
      budget_moves.hold_at_capacity(low)
    end
  elseif may_be_loaded(low, high) and low.budget > budget_moves.lowest(low) then
    local step = is_below_base(low) and 2 or small_step
    budget_moves.learn_base(low)
    budget_moves.go_down(low, step, "latency fell with the budget")
  elseif high.has_risen and not is_unloaded(low, 2) and high.usage > 2.2 * low.usage then
    -- Jobs seem to be longer. But the higher reading was taken while latency climbed, so it goes back in steps.
    budget_moves.learn_base(low)
    low.is_doubtful = true
    budget_moves.go_up(low, 2, "jobs got longer")
  else
    budget_moves.learn_base(low)
    search.ceiling = search.ceiling and search.ceiling.pause and search.ceiling
    if not is_unloaded(high, 1) or budget_moves.fails_more(low, high) then
      budget_moves.hold_at_capacity(high, low)
    elseif high.is_full and not search.ceiling and not high.has_risen and high.budget < adaptive.most() then
      budget_moves.go_up(high, small_step, "a lower budget was no faster")
    else
      search.capacity = nil
      budget_moves.hold(high.budget, "a lower budget was no faster")
    end
  end
end

-- A test of a lower budget goes on until it has had the time to show failures at the higher budget's rate.
local function awaits_failures(low)
  local totals = search.last.totals
  local expected = totals and totals.failed > 1 and samples.failures_at_rate(low, totals)
  return expected and low.failed == 0 and expected < 3 and expected * FAILURES_MS / low.took > 3
end

-- How long a sample must last to show failures like the recent ones, such as timeouts.
local function time_to_fail()
  local failure = search.failure
  return failure and clock.ms < failure.at + FORGET_FAILURE_MS and 1.2 * failure.ms or 0
end

local function review_nudge(reading)
  local is_failing = reading.failed > 3 * samples.failures_at_rate(reading, search.totals)
  if is_failing then
    budget_moves.hold(search.last.budget, "jobs failed or timed out")
  elseif reading.took < time_to_fail() then
    return
  elseif reading.is_full then
    budget_moves.go_up(reading, small_step, "no job was refused")
  else
    budget_moves.hold(search.last.budget, "the rest went unused")
  end
end

local function start_test(reading)
  local totals, ceiling = search.totals, search.ceiling
  search.strikes, search.last = 0, reading
  if ceiling and (ceiling.pause or totals.failed < 2) and adaptive.may_grow() then
    local more = math.max(reading.heaviest, math.floor(reading.budget / 20))
    budget_moves.move("nudge", reading.budget + more, "a test of a higher budget")
  elseif reading.budget > budget_moves.lowest(reading) then
    -- Failures may be too rare to show in one sample.
    reading.totals = totals
    budget_moves.go_down(reading, 1.25 * budget_moves.headroom(), "a test of a lower budget")
  else
    budget_moves.go_up(reading, small_step, "a test of a higher budget")
  end
end

local function end_hold_sample(reading, has_fallen)
  local totals, is_loaded = search.totals, search.capacity or search.expected > 1.05
  local may_grow = reading.is_full and not search.ceiling and adaptive.may_grow()
  totals.good, totals.failed = totals.good + reading.good, totals.failed + reading.failed
  search.sample, search.span = samples.start(search.sample.changed), reading.span
  if is_below_base(reading) then
    -- Jobs have got shorter, and the service may be as loaded as before.
    budget_moves.learn_base(reading)
    search.base.latency = search.base.latency / search.expected
    search.test_at = is_loaded and not search.ceiling and clock.ms or search.test_at
  elseif may_grow and is_loaded and has_fallen then
    budget_moves.go_up(reading, small_step, "latency fell")
  elseif may_grow and not is_loaded and is_unloaded(reading, 1.5) then
    budget_moves.go_up(reading, 2, "it was full")
  elseif reading.is_full and clock.ms >= search.test_at then
    start_test(reading)
  elseif not is_loaded and samples.error(search.base) > 0.04 and is_unloaded(reading, 2) then
    budget_moves.learn_base(reading)
  end
end

local function review_hold(reading)
  if not search.base then
    if is_sure(reading, true) then
      budget_moves.learn_base(reading)
      -- From anywhere but the lowest budget, it tests a lower one first.
      search.capacity = reading.budget > budget_moves.lowest(reading) and not search.ceiling and reading.usage or nil
      end_hold_sample(reading, false)
    end
  elseif has_latency_risen(reading) then
    search.phase, search.sample = "check", samples.start(search.sample.changed)
  else
    local rise, error = surprise(reading)
    local has_fallen = -rise > math.max(0.06, 2.5 * error, 0.6 * math.log(search.expected))
    local is_growing = reading.is_full and not search.capacity and not search.ceiling and adaptive.may_grow()
    if is_sure(reading, has_fallen or is_growing) then
      end_hold_sample(reading, has_fallen)
    end
  end
end

local function review(reading)
  local phase, sample = search.phase, search.sample
  if phase == "hold" then
    review_hold(reading)
  elseif phase == "check" and not has_latency_risen(reading) then
    search.phase = is_sure(reading) and "hold" or phase
  elseif phase == "nudge"
    or is_sure(reading, phase ~= "down" or search.last.has_risen) and not (phase == "down" and awaits_failures(reading))
  then
    search.span, search.test_ms = reading.span, reading.took + math.min(reading.took, sample.started - sample.changed)
    local decide = ({ check = budget_moves.go_below_capacity, up = after_up, down = after_down, nudge = review_nudge })
    decide[phase](reading)
  end
end

local function read_ends(records, actions)
  local ends, seen, find = {}, {}, string.find
  for i, action in ipairs(actions) do
    local is_good = find(action, "^succeeded") or find(action, "^continued")
    local failed = not is_good and (find(action, " fault", 1, true) or find(action, "^retried"))
    if records[i] and (is_good or failed) then
      local token, slot = string.match(records[i], "^(%d+) %a+ (%S+)")
      local weight = string.match(slot, "/(%d+)$")
      if not (weight and seen[slot]) then
        -- A token is the time in µs at which its lease was granted.
        local started, ms = math.floor(token / 1000), (clock.us - token) / 1000
        ends[#ends + 1] = { started = started, ms = ms, weight = (weight or 1) + 0, failed = failed }
        search.failure = failed and { at = clock.ms, ms = ms } or search.failure
        seen[slot], budget_moves.ending = true, budget_moves.ending + (weight or 1)
      end
    end
  end
  return ends
end

-- Takes the records of leases that are ending and still count in the usage, with false for any that is not to count,
-- and the action for each; see actions.lua. A batch counts once.
function budget_search.note_ends(records, actions)
  local ends, sample, base = read_ends(records, actions), search.sample, search.base
  if not ends[1] then
    return
  end
  samples.add(sample, ends)
  -- While latency climbs, so does the span, and a sample would never be long enough.
  local most_ms = base and (search.phase == "hold" or search.phase == "check") and math.max(3000, 1.5 * base.span)
  local reading = samples.read(sample, base, time_to_fail(), most_ms)
  if search.budget ~= profile.budget then
    -- It was raised for a heavy job, or for jobs that waited for each other.
    budget_moves.hold(profile.budget, nil, search.expected)
  elseif samples.all_fail(sample, base and base.span or 0) then
    search.capacity, search.held = nil, nil
    budget_moves.hold(math.floor(math.min(profile.budget, profile.usage) / 2), "jobs failed or timed out")
  elseif reading then
    review(reading)
  end
  budget_moves.ending = 0
  budget_moves.store()
end

-- For a request that ends no lease. Very long jobs may hold all of a lower budget, and then its test would never end.
function budget_search.note_wait()
  if search.phase == "down" and clock.ms - search.sample.updated > math.max(STALL_MS, 5 * search.span) then
    search.test_ms = clock.ms - search.sample.changed
    budget_moves.hold(search.last.budget, "no job ended during a test", budget_moves.load(search.last))
    budget_moves.store()
  end
end

-- What the service has taken is the slots that ran when the first was throttled, less those that are throttled too. The
-- jobs of a batch are settled one after another, and only the first counts.
function budget_search.note_throttled(lease, pause_ms)
  local cut, phase = search.cut, search.phase
  if cut and cut.slot == lease.slot then
    return
  elseif not cut or lease.started + 0 > cut.at then
    local was_rising = phase == "up" or phase == "nudge"
    local from = profile.usage >= 0.7 * profile.budget and profile.budget or profile.usage
    search.strikes = was_rising and 1 or search.strikes + 1
    cut = {
      at = clock.ms, from = from, refused = 0,
      least = was_rising and search.last.budget or math.ceil(profile.budget / 4),
      most = phase == "nudge" and search.last.budget or search.strikes > 2 and math.floor(0.85 * from) or from,
    }
  end
  cut.refused, cut.slot = cut.refused + slots.weight(lease), slots.is_named(lease.slot) and lease.slot or nil
  -- A service that takes none of them limits something else, such as requests a minute.
  local taken = cut.refused < cut.from and cut.from - cut.refused or math.floor(cut.from / 2)
  local budget = adaptive.within_bounds(math.max(cut.least, math.min(cut.most, taken)))
  search.cut, search.capacity, search.held, search.test_ms = cut, nil, nil, 0
  search.ceiling = { budget = budget, pause = pause_ms }
  budget_moves.hold(budget, "jobs were throttled")
  samples.put_off(search.sample, 0, pause_ms, pause_ms)
  budget_moves.store()
end

return budget_search

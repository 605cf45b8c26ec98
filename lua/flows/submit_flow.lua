-- Stores the last part of a flow, and accepts the whole as a job.
--
-- Args   sender, number   see dedup.lua
--        those of staging.lua, and
--        ref
--        id, task, envelope   of the flow's job
--        options          JSON: `deadline` and `keep` as in enqueue.lua, and whether the id `is_chosen`
-- Lists  as in staging.lua
-- Reply  those of staging.lua and of outbox.finish, and
--        letters          as in submit.lua: "+" if it was accepted, "=" if the chosen id is taken, or "" if it was shed
--        maintain_first   set if nothing was done
-- Cost   O(nodes), and what effort.lua allows
local backlog = require("admission.lib.backlog")
local chosen_ids = require("jobs.lib.chosen_ids")
local enqueue = require("jobs.lib.enqueue")
local flows = require("flows.lib.flows")
local messages = require("flows.lib.messages")
local profile = require("core.profile")
local staging = require("flows.lib.staging")

local options = cjson.decode(args.options)

local function submit()
  local refusal = options.is_chosen and chosen_ids.is_taken(args.id) and "=" or enqueue.room(1) == 0 and ""
  if refusal then
    profile.count("shed", refusal == "" and 1 or 0)
    staging.delete(args.ref)
    messages.finish()
    return refusal
  end
  staging.store()
  local flow = staging.find(args.ref)
  if not flow then
    reply.is_lost = not reply.refusal
    return nil
  end
  options.flow = args.ref
  local job = { id = args.id, task = args.task, domain = "", key = "", envelope = args.envelope }
  flows.begin(flow, enqueue.store(job, options))
  profile.count("submitted", 1)
  messages.finish()
  return "+"
end

local function answer(letters)
  reply.letters = letters
end

return backlog.take_in(submit, answer)

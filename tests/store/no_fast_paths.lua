-- Takes the place of lua/core/fast_paths.lua, so that the exchange takes the general path for every job.
local fast_paths = {}

function fast_paths.is_plain_lease()
  return false
end

function fast_paths.entry_in_own_slot()
  return nil
end

function fast_paths.take_alike()
  return 0
end

function fast_paths.has_only_queue()
  return false
end

return fast_paths

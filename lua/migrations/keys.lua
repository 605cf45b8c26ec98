-- The keys of format 1 that format 2 does not have.
return {
  history = "hash",
  benched = "zset",
  parked = "zset",
  parked_tasks = "zset",
  parked_since = "zset",
  holders = "hash",
  seats = "zset",
  hungry = "hash",
  wanted = "zset",
  receipts = "hash",
  receipt_times = "zset",
  orders = "hash",
  boxes = "hash",
  box_times = "zset",
  box_expiry = "zset",
  schedules = "zset",
}

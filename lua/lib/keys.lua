-- The keys of one profile. Every script is given all of them, in this order, which the store reads
-- from this file. README.md says what each holds.
return {
  state = KEYS[1],
  jobs = KEYS[2],
  queue = KEYS[3],
  history = KEYS[4],
  leases = KEYS[5],
  holders = KEYS[6],
  outcomes = KEYS[7],
  expiry = KEYS[8],
  dead = KEYS[9],
  parked = KEYS[10],
  parked_tasks = KEYS[11],
  parked_since = KEYS[12],
  receipts = KEYS[13],
  receipt_times = KEYS[14],
}

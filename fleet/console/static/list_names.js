// The lists that a profile has.

/** `size` is the profile's field that counts the list. An `optional` tab shows only while something is in it. */
export const TABS = {
  running: { label: "Running", size: "running_jobs" },
  holders: { label: "Slot holders", size: "holders", optional: true },
  queued: { label: "Queued", size: "queued" },
  delayed: { label: "Delayed", size: "delayed" },
  windows: { label: "Window items", size: "items", optional: true },
  pending: { label: "Pending steps", size: "pending", optional: true },
  flows: { label: "Flows", size: "flows", optional: true },
  dead: { label: "Dead letters", size: "dead" },
  ended: { label: "Ended" },
  workers: { label: "Workers", size: "workers" },
  tasks: { label: "Tasks" },
  keys: { label: "Keys" },
  schedules: { label: "Schedules" },
  limits: { label: "Limits" },
};

const CANCEL = ["cancel"];
const FORGET = ["forget"];
const RETRY_OR_DISCARD = ["retry", "discard"];

/** What a search can look in. `noun` names one of its jobs, and `actions` can be taken on all of them at once. */
export const JOB_LISTS = {
  all: { label: "Any state", noun: "job", actions: [] },
  unfinished: { label: "Unfinished", noun: "unfinished job", actions: CANCEL },
  running: { label: "Running", noun: "running job", actions: CANCEL },
  waiting: { label: "Not started", noun: "waiting job", actions: CANCEL },
  queued: { label: "Queued", noun: "queued job", actions: CANCEL },
  unknown: { label: "Queued: unknown task", noun: "unknown job", actions: CANCEL, tab: "queued" },
  oversized: { label: "Queued: too large", noun: "oversized job", actions: CANCEL, tab: "queued" },
  delayed: { label: "Delayed", noun: "delayed job", actions: CANCEL },
  benched: { label: "Delayed: failed breaker trial", noun: "failed breaker trial", actions: CANCEL, tab: "delayed" },
  pending: { label: "Pending steps", noun: "pending step", actions: CANCEL },
  flows: { label: "Flows", noun: "unfinished flow", actions: CANCEL },
  dead: { label: "Dead letters", noun: "dead letter", actions: RETRY_OR_DISCARD, causes: true },
  ended: { label: "Ended", noun: "ended job", actions: FORGET },
  succeeded: { label: "Succeeded", noun: "succeeded job", actions: FORGET, tab: "ended" },
  failed: { label: "Failed", noun: "failed job", actions: RETRY_OR_DISCARD, tab: "ended", causes: true },
  expired: { label: "Expired", noun: "expired job", actions: FORGET, tab: "ended" },
  cancelled: { label: "Cancelled", noun: "cancelled job", actions: FORGET, tab: "ended" },
};

// Reads the open job. What was once read is kept, since Redis deletes a job's arguments when it succeeds, and all of it later.

import { get } from "./api.js";

const FLOW_POLL_MS = 2000;

export async function readJob(id, before) {
  try {
    const current = await get(["jobs", id, "state"]);
    // A job whose task has returned a flow only loses its worker, and one that a worker cannot take only gains an error.
    const version = JSON.stringify([current.submitted_at, current.state, current.attempts, current.worker, current.error]);
    // Arguments may be megabytes, so they are read again only when the job has moved on.
    const moved = version !== before?.version;
    const details = moved ? withEarlier(await get(["jobs", id]), before) : before.details;
    return { ...current, version, details, flow: await readFlow(current.id, details.step_of, !moved && before.flow) };
  } catch (error) {
    if (error.status === 404 && before) return { ...before, gone: true };
    throw error;
  }
}

function withEarlier(details, before) {
  // A retry gives a dead letter a new time. Any other new time is that of another job, which has been given the same id.
  const isSame = before && !before.gone && (before.submitted_at === details.submitted_at || before.is_dead_letter);
  const earlier = isSame && before.details;
  if (!earlier || details.arguments) return details;
  const attempts = details.earlier_attempts.length ? details.earlier_attempts : earlier.earlier_attempts;
  const step_of = details.step_of ?? earlier.step_of;
  return { ...details, arguments: earlier.arguments, headers: earlier.headers, earlier_attempts: attempts, step_of };
}

/** The job's own flow, or else the one that it is a step of. */
async function readFlow(id, parent, before) {
  if (before && (!before.outline || performance.now() - before.readAt < FLOW_POLL_MS)) return before;
  const outlineOf = async (job) => (await get(["jobs", job, "flow"])).outline;
  const outline = (await outlineOf(id)) ?? (parent && (await outlineOf(parent)));
  return { outline: outline ?? before?.outline, readAt: performance.now() };
}

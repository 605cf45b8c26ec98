// All that the page knows, and how it is kept up to date.

import { get } from "./api.js";

export const TABS = {
  running: "Running",
  queued: "Queued",
  delayed: "Delayed",
  dead: "Dead letters",
  workers: "Workers",
};
const POLL_MS = 1000;
const HIDDEN_POLL_MS = 15_000;

export const state = {
  // From the coordinator. `readAt` is when it last answered in full, and `failure` why it has not since.
  fleet: null,
  history: null,
  list: null,
  details: null,
  readAt: null,
  failure: null,
  // The viewer's choices. `cursors` leads to the page of the list that is shown, and `opened` is a job's id.
  profile: null,
  tab: "running",
  cursors: [],
  opened: null,
  filter: "",
  attention: false,
  range: 300,
  pointer: null,
  toast: null,
};

export const changes = new EventTarget();
export const link = (profile, tab = state.tab) => `#/${encodeURIComponent(profile)}/${tab}`;
export const chosen = () => state.fleet?.profiles.find((profile) => profile.name === state.profile);

export function set(values) {
  Object.assign(state, values);
  changes.dispatchEvent(new Event("change"));
}

export function followAddress() {
  const [, name, wanted] = location.hash.split("/");
  // A name from the address is used only once it has been found among the profiles.
  const profile = new URLSearchParams(`name=${name ?? ""}`).get("name").toLowerCase() || null;
  const tab = Object.hasOwn(TABS, wanted) ? wanted : "running";
  set({ profile, tab, cursors: [], opened: null, list: null, history: profile === state.profile ? state.history : null });
  return refresh();
}

const busiest = (profiles) => profiles.reduce((a, b) => (b.in_flight > a.in_flight ? b : a), profiles[0]);

let latest = 0;
let timer;

/** Reads all that is shown, and goes on doing so. What an earlier call still waits for is dropped. */
export async function refresh() {
  const request = ++latest;
  const keep = (values) => request === latest && set(values);
  clearTimeout(timer);
  try {
    const fleet = await get("profiles");
    keep({ fleet, profile: state.profile ?? busiest(fleet.profiles)?.name ?? null });
    if (request === latest && chosen() && !chosen().unreadable) keep(await readProfile());
    keep({ failure: null, readAt: Date.now() / 1000 });
  } catch (failure) {
    keep({ failure });
  }
  if (request === latest && state.failure?.status !== 401) {
    timer = setTimeout(refresh, document.hidden ? HIDDEN_POLL_MS : POLL_MS);
  }
}

async function readProfile() {
  const { tab } = state;
  const base = `profiles/${encodeURIComponent(state.profile)}`;
  const query = new URLSearchParams({ state: tab, cursor: state.cursors.at(-1) ?? "" });
  const recent = state.history && performance.now() - state.history.readAt < state.history.step * 500;
  const [history, list] = await Promise.all([
    recent ? state.history : get(`${base}/history`).then((read) => ({ ...read, readAt: performance.now() })),
    get(tab === "workers" ? `${base}/workers` : `${base}/jobs?${query}`),
  ]);
  return { history, list, details: await readDetails(list.rows.find((row) => row.id === state.opened)) };
}

/** Only when the job has moved on: its arguments may be megabytes, which the coordinator has to decode. */
async function readDetails(row) {
  if (!row) return null;
  const version = `${row.id} ${row.state} ${row.attempts}`;
  if (state.details?.version === version) return state.details;
  try {
    return { ...(await get(`jobs/${encodeURIComponent(row.id)}`)), version };
  } catch (error) {
    return { id: row.id, missing: error.message };
  }
}

// Keeps what is shown up to date.

import { readAddress } from "./address.js";
import { get, needsToken } from "./api.js";
import { readJob } from "./read_job.js";
import { pollList, readList } from "./read_list.js";
import { set, state } from "./state.js";

const POLL_MS = 1000;
const HIDDEN_POLL_MS = 15_000;

let latest = 0;
let timer;

export function followAddress() {
  const route = readAddress();
  const kept = route.profile && route.profile === state.route?.profile;
  set({ route, cursors: [], list: null, job: null, viewFailure: null, ...(!kept && { profile: null, history: null }) });
  return refresh();
}

/** Reads all that is shown, even what costs too much to poll. */
export const refresh = () => Promise.all([readList(), poll()]);

/** Goes on by itself. What an earlier call still waits for is dropped. */
export async function poll() {
  const request = ++latest;
  const keep = (values) => request === latest && set(values);
  clearTimeout(timer);
  pollList();
  await Promise.all([
    get(["profiles"]).then((fleet) => keep({ fleet, failure: null, readAt: Date.now() / 1000 }), (failure) => keep({ failure })),
    readView().then((values) => keep({ ...values, viewFailure: null }), (viewFailure) => keep({ viewFailure })),
  ]);
  if (request === latest && !needsToken(state.failure)) timer = setTimeout(poll, document.hidden ? HIDDEN_POLL_MS : POLL_MS);
}

async function readView() {
  const { route, history } = state;
  if (route.view === "job") return { job: await readJob(route.id, state.job) };
  if (route.view !== "profile") return {};
  const path = ["profiles", route.profile];
  const recent = history && performance.now() - history.readAt < history.step * 500;
  const [profile, points] = await Promise.all([get(path), !recent && get([...path, "history"])]);
  return { profile, history: recent ? history : { ...points, readAt: performance.now() } };
}

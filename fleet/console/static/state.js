// All that the page knows.

import { TABS } from "./list_names.js";

export const state = {
  // See address.js.
  route: null,
  // From the coordinator. `readAt` is when it last answered, and `failure` why it has not since.
  fleet: null,
  readAt: null,
  failure: null,
  // What the view shows. `viewFailure` is why its profile or job could not be read.
  profile: null,
  history: null,
  list: null,
  job: null,
  viewFailure: null,
  // The viewer's choices. `cursors` leads to the page of the list that is shown.
  cursors: [],
  searchOpen: false,
  range: 300,
  pointer: null,
  toast: null,
  // The id of the job that was last acted on.
  actedOn: null,
};

export const changes = new EventTarget();

export function set(values) {
  Object.assign(state, values);
  changes.dispatchEvent(new Event("change"));
}

/** The open profile. Its list is read at another instant than its sizes, so a whole list overrules its own size. */
export function openProfile() {
  const { profile, list, route } = state;
  const size = TABS[route.list]?.size;
  if (!profile || !size || !list?.whole || !list.live || route.filtered || route.grouped) return profile;
  return { ...profile, [size]: list.rows.reduce((sum, row) => sum + (row.items ?? row.weight ?? 1), 0) };
}

export const allProfiles = () =>
  (state.fleet?.profiles ?? []).map((each) => (each.name === state.profile?.name && !state.viewFailure ? openProfile() : each));

// Reads one page of the open list. A search may take many requests, so it runs beside the polling of the rest.

import { get, getSlow } from "./api.js";
import { JOB_LISTS } from "./list_names.js";
import { set, state } from "./state.js";

const PAGE_SIZE = 25;

let latest = 0;
let underWay = false;

/** Only a list that is `live` costs little enough to be read every second. */
export function pollList() {
  if (!underWay && state.list?.live) readList();
}

export function turnTo(cursors) {
  set({ cursors });
  readList();
}

export async function readList() {
  const request = ++latest;
  const { route, cursors } = state;
  const keep = (list) => request === latest && set({ list: { page: cursors.length, ...list } });
  underWay = hasList(route);
  if (!underWay) return;
  try {
    await readPage(route, cursors, keep, () => request === latest);
  } catch (failure) {
    // The coordinator may answer next time, unless the search itself is at fault.
    keep({ rows: [], ...state.list, failure, searching: false, live: failure.status !== 400 });
  }
  if (request === latest) underWay = false;
}

const hasList = ({ view, list, filtered }) =>
  view === "profile" ? list !== "limits" : view === "search" && (filtered || list !== "all");

async function readPage(route, cursors, keep, isWanted) {
  const ofJobs = Object.hasOwn(JOB_LISTS, route.list);
  const path = [...(route.profile ? ["profiles", route.profile] : []), ofJobs ? "jobs" : route.list];
  const query = ofJobs ? { state: route.list, ...route.filters } : {};
  if (route.grouped) return keep({ ...(await getSlow([...path, "causes"], query)), whole: true });

  let list = { rows: [], skipped: [], cursor: cursors.at(-1) };
  let requests = 0;
  const isShort = () => list.cursor && list.rows.length < (ofJobs ? PAGE_SIZE : 1);
  do {
    if (requests++) keep({ ...list, searching: true });
    const limit = ofJobs && PAGE_SIZE - list.rows.length;
    const read = await get(path, { ...query, cursor: list.cursor, limit });
    list = { ...read, rows: [...list.rows, ...read.rows], skipped: [...list.skipped, ...(read.skipped ?? [])] };
  } while (isShort() && isWanted());

  list.whole = !list.cursor && !cursors.length;
  const needsCount = route.profile && ofJobs && route.filtered && !list.whole;
  list.live = requests === 1 && !list.costly && !needsCount && route.view === "profile";
  // Counting reads the whole list, so it is done for the first page only.
  if (cursors.length) list.matches = state.list?.matches;
  keep(list);
  if (needsCount && !cursors.length && isWanted()) keep({ ...list, matches: (await getSlow([...path, "count"], query)).count });
}

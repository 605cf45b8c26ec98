// Reads one page of the open list. A search may take many requests, so it runs beside the polling of the rest.

import { get, getSlow } from "./api.js";
import { JOB_LISTS, TABS } from "./list_names.js";
import { set, state } from "./state.js";

const PAGE_SIZE = 25;
const MOST_GROUPED_LIVE = 1000;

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
    // A search may be the cause, by being wrong or too long, so it is not tried again unasked.
    const live = state.list ? state.list.live : !route.filtered && !route.grouped;
    keep({ rows: [], ...state.list, failure, searching: false, live });
  }
  if (request === latest) underWay = false;
}

const hasList = ({ view, list, filtered }) =>
  view === "profile" ? list !== "limits" : view === "search" && (filtered || list !== "all");

async function readPage(route, cursors, keep, isWanted) {
  const ofJobs = Object.hasOwn(JOB_LISTS, route.list);
  const path = [...(route.profile ? ["profiles", route.profile] : []), ofJobs ? "jobs" : route.list];
  const query = ofJobs ? { state: route.list, ...route.filters } : {};
  if (route.grouped) {
    const causes = await getSlow([...path, "causes"], query);
    return keep({ ...causes, whole: true, live: !route.filtered && route.list === "dead" && causes.jobs <= MOST_GROUPED_LIVE });
  }

  let list = { rows: [], skipped: [], cursor: cursors.at(-1) };
  let requests = 0;
  // A tab's own list has to pass over nothing, so a page of it is short only if jobs have just left.
  const isPlain = ofJobs && route.profile && !route.filtered && Object.hasOwn(TABS, route.list);
  const isShort = () => list.cursor && list.rows.length < (ofJobs ? PAGE_SIZE : 1);
  const isNew = (row) => !list.rows.some(({ id }) => id === row.id);
  do {
    if (requests++ && !isPlain) keep({ ...list, searching: true });
    const limit = ofJobs && PAGE_SIZE - list.rows.length;
    const read = await get(path, { ...query, cursor: list.cursor, limit });
    list = { ...read, rows: [...list.rows, ...read.rows.filter(isNew)], skipped: [...list.skipped, ...(read.skipped ?? [])] };
  } while (isShort() && isWanted());

  list.whole = !list.cursor && !cursors.length;
  const needsCount = route.profile && ofJobs && route.filtered && !list.whole;
  list.live = isPlain || (requests === 1 && !list.costly && !needsCount && route.view === "profile");
  // Counting reads the whole list, so it is done for the first page only.
  if (cursors.length) list.matches = state.list?.matches;
  keep(list);
  if (needsCount && !cursors.length && isWanted()) keep({ ...list, matches: (await getSlow([...path, "count"], query)).count });
}

// What the address says is shown, and links to the other views. All of it is in the fragment:
//   #/                              the overview
//   #/profiles/NAME/LIST?FILTERS    one profile
//   #/search/LIST?FILTERS           a search of all profiles
//   #/jobs/ID                       one job

import { queryString } from "./api.js";
import { JOB_LISTS, TABS } from "./list_names.js";

const FILTERS = ["id", "task", "key", "error", "cause", "since", "until"];

const encode = (text) => encodeURIComponent(text).replaceAll("%3A", ":");

export const overviewLink = (query) => `#/${queryString(query)}`;
export const profileLink = (name, list = "running", query = {}) => `#/profiles/${encode(name)}/${list}${queryString(query)}`;
export const searchLink = (list = "all", query = {}) => `#/search/${list}${queryString(query)}`;
export const jobLink = (id) => `#/jobs/${encode(id)}`;

function decode(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

export function readAddress() {
  const [, path, search] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/);
  const [view, name, list] = path.split("/").map(decode);
  const query = Object.fromEntries(new URLSearchParams(search));
  const filters = Object.fromEntries(FILTERS.filter((each) => query[each]).map((each) => [each, query[each]]));
  const filtered = Object.keys(filters).length > 0;
  if (view === "jobs" && name) return { view: "job", id: name };
  if (view === "search") return { view, list: Object.hasOwn(JOB_LISTS, name) ? name : "all", filters, filtered };
  if (view !== "profiles" || !name) return { view: "overview", word: query.name ?? "", attention: Boolean(query.attention) };
  const known = Object.hasOwn(JOB_LISTS, list) || Object.hasOwn(TABS, list) ? list : "running";
  const grouped = query.by === "cause" && Boolean(JOB_LISTS[known]?.causes);
  return { view: "profile", profile: name.toLowerCase(), list: known, filters, filtered, grouped };
}

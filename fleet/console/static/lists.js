// The panel of a profile's lists: the tabs, and the list that is open.

import { profileLink } from "./address.js";
import { h } from "./dom.js";
import { count } from "./format.js";
import { jobList } from "./job_lists.js";
import { limits } from "./limits.js";
import { JOB_LISTS, TABS } from "./list_names.js";
import { otherList } from "./other_lists.js";
import { searchForm } from "./search.js";
import { state } from "./state.js";

export function lists(profile) {
  const { list } = state.route;
  const current = JOB_LISTS[list]?.tab ?? list;
  const tab = ([name, { label, size, optional }]) => {
    const inUse = profile[size] > 0 || (name === "holders" && profile.waiters > 0) || (name === "windows" && profile.stuck_keys > 0);
    return (!optional || inUse || name === current) &&
      h("a", { key: name, href: profileLink(profile.name, name), "aria-current": name === current && "page" },
        label, size && [" ", h("span.count", { class: name === "dead" && inUse && "bad" }, count(profile[size]))]);
  };
  return h("section.panel.lists", { tabindex: -1, "aria-label": "Lists" },
    h("nav.tabs", { "aria-label": "Lists" }, Object.entries(TABS).map(tab)),
    Object.hasOwn(JOB_LISTS, list) ? [searchForm(), jobList(profile)] : list === "limits" ? limits(profile) : otherList(profile));
}

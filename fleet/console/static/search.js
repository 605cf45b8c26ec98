// The form that searches for jobs, and the view that searches all profiles.

import { jobLink, profileLink, searchLink } from "./address.js";
import { h } from "./dom.js";
import { readTime, showTime } from "./format.js";
import { jobList } from "./job_lists.js";
import { JOB_LISTS } from "./list_names.js";
import { followAddress } from "./reading.js";
import { allProfiles, set, state } from "./state.js";
import { empty } from "./widgets.js";

const WHOLE_ID = /^[^:\s]+:[^*\s]+$/;

export function searchView() {
  const { list, filtered } = state.route;
  return [
    h("header.title", h("h1", "Find a job")),
    h("section.panel.lists", { tabindex: -1, "aria-label": "Search" },
      searchForm(),
      filtered || list !== "all"
        ? jobList()
        : empty("Search every profile", "Give a job's id, a task, a key, part of an error, or a time. ",
          "To act on all that a search finds, choose one profile.")),
  ];
}

function onsubmit(event) {
  event.preventDefault();
  const { route } = state;
  const { profile = route.profile, list, id, task, since, until, ...others } = Object.fromEntries(new FormData(event.target));
  const times = { since: readTime(since.trim()), until: readTime(until.trim()) };
  const filters = { id: id.trim(), task: task.trim(), ...others, ...times, by: route.grouped && "cause" };
  const before = location.hash;
  if (!route.profile && WHOLE_ID.test(filters.id)) location.hash = jobLink(filters.id);
  else location.hash = profile ? profileLink(profile, list, filters) : searchLink(list, filters);
  if (location.hash === before) followAddress();
}

export function searchForm() {
  const { profile, list, filters, filtered, grouped } = state.route;
  const field = (label, name, placeholder, value = filters[name]) =>
    h("label", label, h("input", { name, placeholder, value, autocomplete: "off", autocapitalize: "off", spellcheck: "false" }));
  const time = (label, name, placeholder) => field(label, name, placeholder, filters[name] && showTime(filters[name]));
  const menu = (label, name, options, chosen) =>
    h("label", label, h("select", { name },
      options.map(([value, text]) => h("option", { key: value, value, selected: value === chosen }, text))));
  const open = !profile || state.searchOpen;
  const toggle = () => set({ searchOpen: !open });
  const inUse = Object.entries(filters).map(([name, value]) => (name === "cause" ? "one cause" : `${name} ${value}`)).join(", ");
  return [
    profile && h("button.search-toggle", { "aria-expanded": String(open), onclick: toggle },
      filtered ? `Filters: ${inUse}` : "Filter these jobs"),
    h("form.search", { role: "search", class: open && "open", onsubmit },
      !profile && menu("Profile", "profile", [["", "All profiles"], ...allProfiles().map(({ name }) => [name, name])], ""),
      menu("State", "list", Object.entries(JOB_LISTS).map(([name, { label }]) => [name, label]), list),
      field("Id", "id", "whole, or start*"),
      field("Task", "task"),
      field("Key", "key"),
      field("Error", "error", "any part"),
      time("Since", "since", "1d, or a date"),
      time("Until", "until", "now"),
      h("div.buttons",
        filters.cause &&
          h("label.check", h("input", { type: "checkbox", name: "cause", value: filters.cause, checked: true }), "One cause"),
        h("button.primary", "Search"),
        filtered && h("a.link", { href: profile ? profileLink(profile, list, { by: grouped && "cause" }) : searchLink() }, "Clear"))),
  ];
}

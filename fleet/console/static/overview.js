// All profiles, worst first.

import { overviewLink, profileLink, readAddress } from "./address.js";
import { h } from "./dom.js";
import { age, count, duration, many, rate } from "./format.js";
import { allProfiles, set, state } from "./state.js";
import { steady } from "./steady.js";
import { table } from "./table.js";
import { badge, choice, empty, link, nothing, slots } from "./widgets.js";

const MOST_SHOWN = 300;

const known = (show) => (profile) => (profile.unreadable ? nothing() : show(profile));
const sizeLink = (field, list, tone) => known((profile) => {
  if (!profile[field]) return h("span.muted.nothing", "0");
  return h("a.link", { href: profileLink(profile.name, list), class: tone, tabindex: -1 }, count(profile[field]));
});

const COLUMNS = [
  ["Profile", "name profile-name", ({ name }) => link(profileLink(name), h("strong", { title: name }, name))],
  ["State", "state condition", (profile) => badge(profile.condition, profile.tone)],
  ["Findings", "wide finding", finding],
  ["Slots", "slot-use", known(({ in_flight, budget }) =>
    h("span.meter", slots(in_flight, budget), `${count(in_flight)}/${count(budget)}`))],
  ["Queued", "number short", sizeLink("queued", "queued")],
  ["Oldest", "number short extra", ({ published }) => (published?.oldest_waiting ? age(published.oldest_waiting) : nothing())],
  ["Wait, p95", "number short extra", ({ published }) => duration(published?.queue_p95)],
  ["Jobs/s", "number short extra", ({ published }) => rate(published?.completion_rate)],
  ["Workers", "number short", known(({ workers }) => count(workers))],
  ["Dead", "number short", sizeLink("dead", "dead", "error")],
];

function finding({ findings }) {
  const text = findings.map((each) => each.sentence).join(" ");
  return text ? h("span.two-lines", { title: text }, text) : nothing();
}

export function overview() {
  const profiles = allProfiles();
  if (!profiles.length) {
    return empty("No profiles yet", `Profiles in the namespace ${state.fleet.namespace} show here as soon as a worker declares them: `,
      h("code", "fleet-worker tasks:app"));
  }
  const { word, attention } = state.route;
  const found = profiles.filter((each) => each.name.includes(word.trim().toLowerCase()) && (!attention || each.severity));
  const { rows } = steady("profiles", location.hash, found.slice(0, MOST_SHOWN), (profile) => profile.name);
  return [
    h("header.title", h("h1", "Overview"), h("span.muted", many(profiles.length, "profile"))),
    summary(profiles),
    h("section.panel.lists.profiles", { "aria-label": "Profiles" },
      filters(profiles, found),
      rows.length
        ? table("profiles", COLUMNS, rows, (profile) => profile.name)
        : empty("No profile matches", "Change the filter to see more."),
      found.length > MOST_SHOWN && h("footer.muted", `${count(found.length - MOST_SHOWN)} more. Filter to find them.`)),
  ];
}

function summary(profiles) {
  const tile = (name, tone, severities, note) => {
    const size = profiles.filter((each) => severities.includes(each.severity)).length;
    return h("div", { role: "group", "aria-label": name, class: size > 0 && tone },
      h("h2", name), h("p.value", count(size)), h("p.muted", note));
  };
  return h("section.panel.tiles.severities",
    tile("Stuck", "bad", ["problem"], "work cannot go on, or is turned away"),
    tile("Held up", "warn", ["warning"], "work waits, perhaps on purpose or briefly"),
    tile("At a limit", "full", ["limit"], "jobs run as fast as a limit allows"),
    tile("Healthy", "good", ["note", null], "nothing holds them back"));
}

function filters(profiles, found) {
  const { word, attention } = state.route;
  const change = (query) => {
    history.replaceState(null, "", overviewLink({ name: word, attention: attention && 1, ...query }));
    set({ route: readAddress() });
  };
  const onsubmit = (event) => {
    event.preventDefault();
    const profile = found.find((each) => each.name === word.trim().toLowerCase()) ?? found[0];
    if (profile) location.hash = profileLink(profile.name);
  };
  const oninput = (event) => change({ name: event.target.value });
  const flagged = count(profiles.filter((each) => each.severity).length);
  return h("div.toolbar.filters",
    h("form", { onsubmit },
      h("input", { type: "search", placeholder: "Filter by name", "aria-label": "Filter profiles", value: word, oninput })),
    choice(`Attention ${flagged}`, attention, () => change({ attention: !attention && 1 })));
}

// The list of all profiles.

import { h } from "./dom.js";
import { count, many } from "./format.js";
import { badge, choice, slots } from "./widgets.js";
import { link, set, state } from "./state.js";

const MOST_WITHOUT_FILTER = 7;
const MOST_SHOWN = 100;

export function sidebar(profiles) {
  const word = state.filter.trim().toLowerCase();
  const found = profiles.filter((each) => each.name.includes(word) && (!state.attention || each.attention));
  const more = found.length - MOST_SHOWN;
  return h("aside",
    h("h2.caption", many(profiles.length, "profile")),
    (profiles.length > MOST_WITHOUT_FILTER || word || state.attention) && filters(profiles),
    h("nav", { "aria-label": "Profiles" },
      found.slice(0, MOST_SHOWN).map(profileLink),
      !found.length && h("p.note", "No profile matches."),
      more > 0 && h("p.note", `${count(more)} more. Filter to find them.`)));
}

function filters(profiles) {
  const oninput = (event) => set({ filter: event.target.value });
  const flagged = count(profiles.filter((each) => each.attention).length);
  return h("div.filters",
    h("input", { type: "search", placeholder: "Filter", "aria-label": "Filter profiles", oninput }),
    choice(`Attention ${flagged}`, state.attention, () => set({ attention: !state.attention })));
}

function profileLink(profile) {
  const { name } = profile;
  return h("a.profile", { key: name, href: link(name), class: profile.tone, "aria-current": name === state.profile && "page" },
    h("span.line", h("strong", { title: name }, name), badge(profile.condition, profile.tone)),
    !profile.unreadable && [
      slots(profile.in_flight, profile.budget),
      h("span.line.sizes",
        h("span", h("b", `${count(profile.in_flight)}/${count(profile.budget)}`), " slots"),
        profile.dead > 0 && h("span.dead", `${count(profile.dead)} dead`),
        h("span", h("b", count(profile.queued)), " queued")),
    ]);
}

// The other profiles, beside the one that is open. Only a wide window has room for them.

import { overviewLink, profileLink } from "./address.js";
import { h } from "./dom.js";
import { count, many } from "./format.js";
import { allProfiles, state } from "./state.js";
import { steady } from "./steady.js";
import { badge, link, slots } from "./widgets.js";

const MOST_SHOWN = 30;

export function sidebar() {
  const profiles = allProfiles();
  const shown = profiles.filter((each, place) => place < MOST_SHOWN || each.name === state.route.profile);
  const { rows } = steady("sidebar", "", shown, (profile) => profile.name);
  return h("aside",
    h("h2.caption", many(profiles.length, "profile")),
    h("nav", { "aria-label": "Other profiles", "data-steady": "sidebar" },
      rows.map(card),
      profiles.length > shown.length && h("p.note", link(overviewLink(), `${count(profiles.length - shown.length)} more`))));
}

function card(profile) {
  const { name } = profile;
  return h("a.profile", { key: name, href: profileLink(name), class: profile.tone, "aria-current": name === state.route.profile && "page" },
    h("span.line", h("strong", { title: name }, name), badge(profile.condition, profile.tone)),
    !profile.unreadable && [
      slots(profile.in_flight, profile.budget),
      h("span.line.sizes",
        h("span", h("b", `${count(profile.in_flight)}/${count(profile.budget)}`), " slots"),
        profile.dead > 0 && h("span.dead", `${count(profile.dead)} dead`),
        h("span", h("b", count(profile.queued)), " queued")),
    ]);
}

// The page as a whole.

import { overviewLink, searchLink } from "./address.js";
import { needsToken } from "./api.js";
import { closeDialog } from "./dialog.js";
import { draw, h } from "./dom.js";
import { keepingFocus, startAtTop } from "./focus.js";
import { clock, count, sentence } from "./format.js";
import { jobView } from "./job.js";
import { overview } from "./overview.js";
import { profileView } from "./profile.js";
import { followAddress, poll, refresh } from "./reading.js";
import { ignoreRepeats } from "./repeats.js";
import { searchView } from "./search.js";
import { sidebar } from "./sidebar.js";
import { brand, signIn, signOut } from "./sign_in.js";
import { allProfiles, changes, state } from "./state.js";
import { forgetRows, keepingPlace } from "./steady.js";
import { takeTokenFromAddress, token } from "./token.js";
import { badge } from "./widgets.js";

const VIEWS = { overview, profile: profileView, job: jobView, search: searchView };

function page() {
  const { fleet, failure, toast, route } = state;
  if (needsToken(failure)) return signIn();
  return [
    topBar(),
    // The sidebar comes last, so that the keyboard reaches the open profile first.
    h("div.layout", { class: `for-${route.view} ${failure ? "outdated" : ""}` },
      h("main", { tabindex: -1 }, fleet && VIEWS[route.view]()),
      fleet && route.view === "profile" && sidebar()),
    // These lie over the page, so that they move nothing.
    h("div.notices",
      h("div", { role: "status" }, toast && h("p.toast", { class: toast.tone }, toast.text)),
      failure && h("p.banner.bad", { role: "alert" },
        h("strong", `${sentence(failure.message).replace(/\.$/, "")}. `),
        state.readAt && `This is how things stood at ${clock(state.readAt)}. `, "Trying again.")),
  ];
}

function topBar() {
  const { fleet, failure, route } = state;
  const profiles = allProfiles();
  const total = (field, label) =>
    h("span", h("b", count(profiles.reduce((sum, profile) => sum + (profile[field] ?? 0), 0))), ` ${label}`);
  const stale = profiles.some((profile) => !profile.published);
  const [status, tone] =
    failure ? ["Offline", "bad"] : !fleet ? ["Connecting", "idle"] : stale ? ["Stale metrics", "warn"] : ["Live", "good"];
  const place = (view, href, label) => h("a", { href, "aria-current": route.view === view && "page" }, label);
  return h("header.top",
    h("a.brand", { href: overviewLink(), tabindex: -1, "aria-label": "Fleet" }, brand()),
    h("nav.places", { "aria-label": "Views" }, place("overview", overviewLink(), "Overview"), place("search", searchLink(), "Find a job")),
    fleet && h("span.namespace", "namespace ", h("b", fleet.namespace)),
    h("span.totals", profiles.length > 0 && !failure &&
      [total("in_flight", "slots in use"), total("queued", "queued"), total("dead", "dead")]),
    badge(status, tone),
    token.get() && h("button.small", { onclick: signOut }, "Sign out"));
}

function title() {
  const { failure, profile, job, route } = state;
  if (failure) return !needsToken(failure) && "Offline";
  if (profile) return `${profile.name}: ${profile.condition}`;
  if (job) return `${job.task}: ${job.gone ? "no longer kept" : job.state}`;
  const stuck = allProfiles().filter(({ severity }) => severity === "problem").length;
  return route.view === "overview" && stuck > 0 && `${count(stuck)} stuck`;
}

let shownTab;

function redraw() {
  document.title = [title(), "Fleet"].filter(Boolean).join(" · ");
  keepingFocus(() => keepingPlace(() => draw(document.getElementById("page"), page())));
  // A narrow window scrolls the tabs sideways.
  const tab = document.querySelector(".tabs [aria-current]");
  if (tab && tab !== shownTab) tab.parentElement.scrollLeft = tab.offsetLeft - (tab.parentElement.clientWidth - tab.clientWidth) / 2;
  shownTab = tab;
}

function navigate() {
  const placeOf = (route) => [route.view, route.profile, route.id].join();
  const before = state.route;
  closeDialog();
  forgetRows();
  takeTokenFromAddress();
  followAddress();
  // The fields show what the address says, and not what was typed earlier.
  for (const form of document.querySelectorAll("main form")) form.reset();
  if (before && placeOf(before) !== placeOf(state.route)) startAtTop();
}

ignoreRepeats();
changes.addEventListener("change", redraw);
addEventListener("hashchange", navigate);
// Another tab has signed in or out.
addEventListener("storage", refresh);
document.addEventListener("visibilitychange", () => document.hidden || poll());
navigate();

// The page as a whole.

import { token } from "./api.js";
import { draw, h } from "./dom.js";
import { clock, count, sentence } from "./format.js";
import { badge, empty } from "./widgets.js";
import { profileView } from "./profile.js";
import { sidebar } from "./sidebar.js";
import { changes, chosen, followAddress, refresh, state } from "./state.js";

function page() {
  const { fleet, failure, toast } = state;
  if (failure?.status === 401) return signIn();
  return [
    topBar(),
    failure && h("p.banner.bad", { role: "alert" },
      h("strong", `${sentence(failure.message).replace(/\.$/, "")}. `),
      state.readAt && `This is how things stood at ${clock(state.readAt)}. `, "Trying again."),
    fleet && body(fleet),
    h("div.toasts", { role: "status" }, toast && h("p.toast", { class: toast.tone }, toast.text)),
  ];
}

function body({ namespace, profiles }) {
  if (!profiles.length) {
    return empty("No profiles yet", `Profiles in the namespace ${namespace} show here as soon as a worker declares them: `,
      h("code", "fleet-worker tasks:app"));
  }
  const profile = chosen();
  return h("div.layout", { class: state.failure && "outdated" },
    sidebar(profiles),
    h("main", profile ? profileView(profile) : empty("No such profile", "Choose one from the list.")));
}

function topBar() {
  const { fleet, failure } = state;
  const profiles = fleet?.profiles ?? [];
  const total = (field, label) =>
    h("span", h("b", count(profiles.reduce((sum, profile) => sum + (profile[field] ?? 0), 0))), ` ${label}`);
  const stale = profiles.some((profile) => !profile.published);
  const [status, tone] = failure ? ["Offline", "bad"] : !fleet ? ["Connecting", "idle"] : stale ? ["Stale metrics", "warn"] : ["Live", "good"];
  const signOut = () => {
    token.forget();
    location.reload();
  };
  return h("header.top",
    brand(),
    fleet && h("span.namespace", h("span.extra", "namespace "), h("b", fleet.namespace)),
    h("span.totals.extra", profiles.length > 0 && !failure &&
      [total("in_flight", "running"), total("queued", "queued"), total("dead", "dead")]),
    badge(status, tone),
    token.get() && h("button.small", { onclick: signOut }, "Sign out"));
}

function brand() {
  return h("span.brand", h("img", { src: "static/icon.svg", alt: "" }), "Fleet");
}

function signIn() {
  const onsubmit = (event) => {
    event.preventDefault();
    token.set(new FormData(event.target).get("token").trim());
    refresh();
  };
  return h("form.panel.sign-in", { onsubmit, method: "post" },
    brand(),
    h("p", "This console needs the token that its coordinator was started with. It is kept until you close the tab."),
    h("label", "Token",
      h("input", { name: "token", type: "password", required: true, autofocus: true, pattern: " *[!-~]+ *" })),
    token.get() && h("p.error", { role: "alert" }, "The coordinator refused that token."),
    h("button.primary", "Sign in"));
}

let scrolledTo;

changes.addEventListener("change", () => {
  const profile = chosen();
  const summary = state.failure ? "Offline" : profile && `${profile.name}: ${profile.condition}`;
  document.title = summary && state.failure?.status !== 401 ? `${summary} · Fleet` : "Fleet";
  draw(document.getElementById("page"), page());
  const current = document.querySelector(".profile[aria-current]");
  if (current && scrolledTo !== state.profile) {
    scrolledTo = state.profile;
    current.scrollIntoView({ block: "nearest", inline: "nearest" });
  }
});
addEventListener("hashchange", followAddress);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
followAddress();

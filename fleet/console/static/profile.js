// One profile in full.

import { pause, resume, setBudget } from "./actions.js";
import { overviewLink, profileLink } from "./address.js";
import { charts } from "./charts.js";
import { h } from "./dom.js";
import { age, count, duration, rate, sentence } from "./format.js";
import { lists } from "./lists.js";
import { openProfile, state } from "./state.js";
import { badge, button, empty, link } from "./widgets.js";

// The list that says more of each kind of finding.
const DETAILS = {
  "child not ready": "workers", loading: "workers", "workers busy": "workers", "unknown task": "unknown",
  "too large": "oversized", "stuck keys": "windows", "flows stalled": "flows", "dead letters": "dead", quota: "limits",
  "key budget": "keys", "key rate": "keys", "keys throttled": "keys", "schedule late": "schedules",
  "windows busy": "windows", "slot waiters": "holders",
};

export function profileView() {
  const { viewFailure, failure, route } = state;
  const profile = openProfile();
  if (viewFailure?.status === 404) return empty("No such profile", "The ", link(overviewLink(), "overview"), " lists them all.");
  if (viewFailure && !profile) return empty(`${route.profile} cannot be read`, sentence(viewFailure.message));
  return profile && [
    header(profile),
    viewFailure && !failure && h("p.banner.bad", { role: "alert" }, `${sentence(viewFailure.message)}. What is shown is out of date.`),
    !profile.published && h("p.banner.warn", { role: "status" },
      profile.age == null ? "No metrics are published yet. " : `The published metrics are ${age(profile.age)} old. `,
      "Rates, waits and desired workers are unknown until a coordinator measures this profile."),
    tiles(profile, profile.published ?? {}),
    charts(),
    lists(profile),
  ];
}

function header(profile) {
  const overridden = Object.entries(profile.overrides).map(([name, value]) => `${name.replaceAll("_", " ")} ${value}`);
  // Pause and Resume each have a place of their own, so that neither can turn into the other under a click.
  return h("header",
    h("div.title",
      h("h1", profile.name),
      badge(profile.condition, profile.tone),
      h("div.buttons",
        button("Pause", () => pause(profile), { unusable: profile.paused }),
        button("Resume", () => resume(profile), { unusable: !profile.paused, class: profile.paused && "primary" }),
        button("Set budget", () => setBudget(profile)))),
    h("ul.remarks",
      findingItems(profile),
      !profile.findings.length && h("li.good", "Nothing holds it back."),
      overridden.length > 0 && h("li.idle", `An operator has set ${overridden.join(", ")}.`)));
}

export function findingItems({ name, findings }) {
  return findings.map(({ kind, tone, sentence }) =>
    h("li", { class: tone }, sentence, " ",
      DETAILS[kind] && h("a.link", { href: profileLink(name, DETAILS[kind]), "aria-label": `Show: ${kind}` }, "Show")));
}

function tiles(profile, published) {
  const tile = (name, value, unit, ...notes) =>
    h("div", { role: "group", "aria-label": name },
      h("h2", name), h("p.value", value, unit && h("small", unit)), notes.map((note) => note && h("p.muted", note)));
  const listed = (list, size, text) => size > 0 && link(profileLink(profile.name, list), `${count(size)} ${text}`);
  const inTurn = (...parts) => parts.filter(Boolean).flatMap((part, place) => (place ? [", ", part] : [part]));
  const { in_flight, budget, queued, adaptive, failed, expired } = profile;
  const old = published.old_queue_p95;
  return h("section.panel.tiles",
    tile("Slots", count(in_flight), ` of ${count(budget)}`,
      listed("holders", profile.holders, "held by slot()") || `${count(Math.max(0, budget - in_flight))} free`,
      adaptive?.in_force && link(profileLink(profile.name, "limits"), `adaptive, ${count(adaptive.min)} to ${count(adaptive.max)}`)),
    tile("Queued", count(queued), "",
      queued > 0 && published.oldest_waiting > 0 ? `oldest ${age(published.oldest_waiting)}` : `${count(profile.delayed)} delayed`,
      listed("windows", profile.items, "window items") || listed("holders", profile.waiters, "waiting in slot()")),
    tile("Throughput", rate(published.completion_rate), " /s",
      `${rate(published.arrival_rate)} /s arriving`,
      published.expiry_rate > 0 && h("span.error", `${rate(published.expiry_rate)} /s expiring`)),
    tile("Wait, p95", duration(published.queue_p95), "",
      old ? `was ${duration(old.seconds)}, ${age(old.ago)} ago` : `run p50 ${duration(published.call_p50)}`),
    tile("Workers", count(profile.workers), " live", `${count(published.desired_workers)} desired`),
    tile("Succeeded", count(profile.succeeded), "",
      inTurn(`${count(failed)} failed`, profile.shed > 0 && `${count(profile.shed)} shed`),
      listed("expired", expired, "expired")));
}

// One profile in full.

import { pause, resume, setBudget } from "./actions.js";
import { charts } from "./charts.js";
import { h } from "./dom.js";
import { age, count, duration, rate } from "./format.js";
import { lists } from "./lists.js";
import { badge, empty } from "./widgets.js";

export function profileView(profile) {
  if (profile.unreadable) return empty(`${profile.name} cannot be read`, profile.remarks);
  const overridden = Object.entries(profile.overrides).map(([name, value]) => `${name.replaceAll("_", " ")} ${value}`);
  return [
    h("header",
      h("div.line",
        h("h1", profile.name),
        badge(profile.condition, profile.tone),
        h("div.buttons",
          h("button", { onclick: () => setBudget(profile) }, "Set budget"),
          profile.paused
            ? h("button", { class: "primary", onclick: () => resume(profile) }, "Resume")
            : h("button", { onclick: () => pause(profile) }, "Pause"))),
      h("p.remarks", profile.remarks,
        overridden.length > 0 && ` An operator has set ${overridden.join(", ")}.`)),
    !profile.published && h("p.banner.warn", { role: "status" },
      profile.age == null ? "No metrics are published yet. " : `The published metrics are ${age(profile.age)} old. `,
      "Rates, waits and desired workers are unknown until a coordinator measures this profile. The rest is live."),
    tiles(profile, profile.published ?? {}),
    charts(),
    lists(profile),
  ];
}

function tiles(profile, published) {
  const tile = (name, value, unit, note) =>
    h("div", { role: "group", "aria-label": name }, h("h3", name), h("p.value", value, unit && h("small", unit)), h("p.muted", note));
  const { in_flight, budget, queued, max_queue } = profile;
  const oldest = published.oldest_waiting ? `oldest ${age(published.oldest_waiting)}` : `${count(profile.delayed)} delayed`;
  return h("section.panel.tiles",
    tile("Slots", count(in_flight), ` of ${count(budget)}`, `${count(Math.max(0, budget - in_flight))} free`),
    tile("Queued", count(queued), max_queue != null && ` of ${count(max_queue)}`, oldest),
    tile("Throughput", rate(published.completion_rate), " /s", `${rate(published.arrival_rate)} /s arriving`),
    tile("Wait, p95", duration(published.queue_p95), "", `median run ${duration(published.call_p50)}`),
    tile("Workers", count(profile.workers), " live", `${count(published.desired_workers)} desired`),
    tile("Succeeded", count(profile.succeeded), "", `${count(profile.failed)} failed, ${count(profile.shed)} shed`));
}

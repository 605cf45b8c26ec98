// Small pieces that several views share.

import { h } from "./dom.js";
import { age, amount, moment, sentence } from "./format.js";

const MOST_CELLS = 32;
const LATE_SECONDS = 2;
const STATE_TONES = { running: "full", succeeded: "good", failed: "bad", expired: "warn" };

export const badge = (text, tone) => h("span.badge", { class: tone }, h("span", text));
export const empty = (title, ...text) => h("div.empty", h("h2", title), h("p", ...text));
export const bar = (share) => h("span.bar", h("i", { vars: { share: Math.max(0, Math.min(1, share)) } }));

/** A cell for each slot, or a bar if they are too many to count by eye. */
export function slots(used, total) {
  const cell = (_, index) => h("i", { class: index < used && "used" });
  return h("span.slots", { role: "img", "aria-label": `${used} of ${total} slots in use` },
    total <= MOST_CELLS ? Array.from({ length: total }, cell) : bar(used / total));
}

export const choice = (label, pressed, onclick) => h("button", { "aria-pressed": String(pressed), onclick }, label);
export const link = (href, ...text) => h("a.link", { href }, ...text);
export const nothing = () => h("span.muted.nothing", "–");

/** A button that cannot be used keeps its place and the focus, which `disabled` would drop. */
export function button(label, onclick, { unusable = false, ...props } = {}) {
  const use = unusable ? { "aria-disabled": "true" } : { onclick };
  return h("button", { key: label, type: "button", ...use, ...props }, label);
}

export function stateBadge({ state, stopping }) {
  return stopping ? badge("Stopping", "warn") : badge(sentence(state), STATE_TONES[state] ?? "idle");
}

export const errorText = ({ type, message }) => h("span", { title: message }, h("span.error", type), " ", message);

/** How long before or after `now`, with the time itself as a tooltip. */
export function when(at, now) {
  if (at == null) return nothing();
  return h("time", { title: moment(at) }, at > now ? `in ${age(at - now)}` : `${age(now - at)} ago`);
}

/** For something that should happen at this time, and has not yet. */
export function due(at, now) {
  if (at == null || at > now) return when(at, now);
  return now - at < LATE_SECONDS ? "now" : h("time.error", { title: moment(at) }, `${age(now - at)} overdue`);
}

export function progress({ done, total }) {
  return total ? h("span.meter", bar(done / total), `${amount(done)} of ${amount(total)}`) : `${amount(done)} done`;
}

/** Names and values. Those with no value are left out. */
export const facts = (values) =>
  h("dl.facts", Object.entries(values).map(([name, value]) => value && h("div", { key: name }, h("dt", name), h("dd", value))));

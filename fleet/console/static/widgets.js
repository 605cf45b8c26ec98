// Small pieces that several views share.

import { h } from "./dom.js";

const MOST_CELLS = 32;

export const badge = (text, tone) => h("span.badge", { class: tone }, text);
export const empty = (title, ...text) => h("div.empty", h("h2", title), h("p", ...text));
export const bar = (share) => h("span.bar", h("i", { vars: { share: Math.max(0, Math.min(1, share)) } }));

/** A cell for each slot, or a bar if they are too many to count by eye. */
export function slots(used, total) {
  const cell = (_, index) => h("i", { class: index < used && "used" });
  return h("span.slots", { role: "img", "aria-label": `${used} of ${total} slots in use` },
    total <= MOST_CELLS ? Array.from({ length: total }, cell) : bar(used / total));
}

export const choice = (label, pressed, onclick) => h("button", { "aria-pressed": String(pressed), onclick }, label);

// The outline of a flow. It has the steps that failed, and a few of the others.

import { jobLink } from "./address.js";
import { h } from "./dom.js";
import { count } from "./format.js";
import { errorText, link, stateBadge } from "./widgets.js";

const KINDS = { chain: "In order", on_failure: "With a step for failure" };

/** `current` is the id of the job whose page this is. */
export function flowTree(outline, current) {
  const part = (each) =>
    h("li",
      h("div.part", { "aria-current": each.id === current && "step" }, name(each), stateBadge(each), each.error && errorText(each.error)),
      (each.children.length > 0 || leftOut(each)) && h("ul", each.children.map(part), leftOut(each)));
  return h("ul.flow", { "aria-label": "Flow" }, part(outline));
}

function name({ id, task, has_job, kind, count: size }) {
  if (!id) return h("span.muted", KINDS[kind] ?? `Group of ${count(size)}`);
  const text = [h("strong", task), " ", h("code", id)];
  return has_job ? link(jobLink(id), text) : h("span", text);
}

function leftOut({ left_out }) {
  // A flow does not know which of the steps that it has started are still queued.
  const sizes = Object.entries(left_out).map(([state, size]) => `${count(size)} ${state === "running" ? "queued or running" : state}`);
  return sizes.length > 0 && h("li.muted", `Not shown: ${sizes.join(", ")}`);
}

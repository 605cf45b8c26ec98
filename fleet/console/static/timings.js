// Percentiles come from the latest jobs, however long ago those ran. An old one must not pass for the present.

import { h } from "./dom.js";
import { age, duration } from "./format.js";

const OLD_SECONDS = 60;

export const isOld = (published) => published?.timed_ago > OLD_SECONDS;

/** The wait of today's jobs, or a dash. The tooltip has what was last measured. */
export function currentP95(published) {
  if (!isOld(published)) return duration(published?.queue_p95);
  return h("span.muted.nothing", { title: lastP95(published) }, duration(null));
}

export const lastP95 = ({ queue_p95, timed_ago }) => `was ${duration(queue_p95)}, ${age(timed_ago)} ago`;

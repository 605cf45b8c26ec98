// A profile's limits, and how much of each is in use.

import { h } from "./dom.js";
import { amount, count, duration, many, moment, rate } from "./format.js";
import { table } from "./table.js";
import { bar, nothing } from "./widgets.js";

const COLUMNS = [
  ["Limit", "name job", ([name]) => h("strong", name)],
  ["Setting", "wide wraps", ([, setting]) => setting],
  ["In use", "wide", ([, , use]) => use || nothing()],
];

const meter = (used, most) =>
  h("span.meter", { class: used >= most && "warn" }, bar(most ? used / most : 1), `${amount(used)} of ${amount(most)}`);
const heldBack = (keys) => keys > 0 && `holds back ${many(keys, "key")}`;

function adaptiveRows({ min, max, budget, in_force, reason, changed_at }) {
  const now = in_force ? `It is at ${count(budget)}.` : `It stays at ${count(budget)} while an operator's budget overrides it.`;
  return [
    ["Adaptive budget", `From ${count(min)} to ${count(max)}. ${now}`],
    ["Last change", `${moment(changed_at)}: ${reason}`],
  ];
}

export function limits(profile) {
  const { budget, adaptive, max_queue, key_budget, key_rate, keys_with_limits, breaker, overrides } = profile;
  const by = (setting) => (overrides[setting] ? ", set by an operator" : "");
  const rows = [
    ["Budget", many(budget, "slot") + by("budget"), meter(profile.in_flight, budget)],
    ...(adaptive ? adaptiveRows(adaptive) : []),
    ...Object.entries(profile.quotas).map(([name, quota]) =>
      [`Quota ${name}`, `${amount(quota.amount)} in any ${duration(quota.per)}`, meter(quota.used, quota.amount)]),
    profile.rate && ["Rate", `${rate(profile.rate)} starts a second${by("rate")}`],
    max_queue != null && [
      "Queue", `${count(max_queue)} queued jobs, delayed jobs and window items${by("max_queue")}`,
      meter(profile.queued + profile.delayed + profile.items, max_queue),
    ],
    key_budget && ["Key budget", `${many(key_budget, "slot")} for each key${by("key_budget")}`, heldBack(profile.capped_keys)],
    key_rate && ["Key rate", `${rate(key_rate)} starts a second for each key${by("key_rate")}`, heldBack(profile.rate_limited_keys)],
    keys_with_limits && ["Keys with own limits", many(keys_with_limits, "key")],
    breaker && ["Circuit breaker", breaker],
    ["Lease", duration(profile.lease) + by("lease")],
  ];
  return table(null, COLUMNS, rows.filter(Boolean), ([name]) => name);
}

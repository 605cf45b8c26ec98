// A profile's history. Where nothing was published the lines have a gap.

import { h } from "./dom.js";
import { clock, count, duration, rate } from "./format.js";
import { choice } from "./widgets.js";
import { set, state } from "./state.js";

const RANGES = { 300: "5 min", 900: "15 min", 3600: "1 hour" };
const SIZE = 1000;
const HEADROOM = 1.05;
const LONG_WAITS = [120, 240, 600, 1200, 1800, 3600, 7200, 14400, 43200, 86400];

// The first series of each is filled, and the others are lines over it. A `rare` one is left out while it is all zeros.
const CHARTS = [
  {
    title: "Jobs a second", show: rate, least: 1, rare: ["failure_rate", "expiry_rate"],
    series: { completion_rate: "ran", arrival_rate: "arrived", failure_rate: "failed", expiry_rate: "expired" },
  },
  { title: "Wait in queue", show: duration, least: 0.01, series: { queue_p50: "p50", queue_p95: "p95" } },
  { title: "Slots", show: count, least: 2, steps: true, series: { in_flight: "used", budget: "budget" } },
  { title: "Workers", show: count, least: 2, steps: true, series: { workers: "live", desired_workers: "desired" } },
];

export function charts() {
  const { now = 0, step = 0, points = [] } = state.history ?? {};
  const from = now - state.range;
  const shown = points.filter((point) => point.at >= from);
  const x = (point) => Math.min(1, (point.at - from) / state.range);
  const distance = (point) => Math.abs(x(point) - state.pointer);
  const pointed = state.pointer != null && shown.length && shown.reduce((a, b) => (distance(b) < distance(a) ? b : a));
  const current = pointed || shown.findLast((point) => point.at >= now - 3 * step);
  const range = ([seconds, label]) => choice(label, state.range === Number(seconds), () => set({ range: Number(seconds) }));
  return h("section.history",
    h("div.line",
      h("h2.caption", pointed ? `History at ${clock(pointed.at)}` : "History"),
      h("div.segments", Object.entries(RANGES).map(range))),
    h("div.charts", CHARTS.map((chart) => chartPanel(chart, { shown, step, x, pointed, current }))));
}

/** A round top for the axis, whose half is round too. */
function ceiling(most, { show, steps }) {
  if (show === duration && most > 60) return LONG_WAITS.find((top) => top >= most) ?? Math.ceil(most / 172800) * 172800;
  const power = 10 ** Math.floor(Math.log10(most));
  return [1, 2, 3, 4, 6, 8, 10].map((each) => each * power).find((top) => top >= most && !(steps && top % 2));
}

/** Splits the points into unbroken lines. */
function runs(points, field, step) {
  const found = [];
  let last;
  for (const point of points.filter((each) => each[field] != null)) {
    if (!last || point.at - last.at > 3 * step) found.push([]);
    found.at(-1).push((last = point));
  }
  return found;
}

function chartPanel(chart, { shown, step, x, pointed, current }) {
  const all = Object.keys(chart.series);
  const fields = all.filter((field) => !chart.rare?.includes(field) || shown.some((point) => point[field]));
  const colour = (field) => `series-${all.indexOf(field)}`;
  const values = shown.flatMap((point) => fields.map((field) => (point[field] ?? 0) * HEADROOM));
  const top = ceiling(Math.max(chart.least, ...values), chart);
  const across = (point) => (x(point) * SIZE).toFixed(1);
  const paths = fields.map((field, index) =>
    runs(shown, field, step).map((run) => {
      const down = (point) => ((1 - point[field] / top) * SIZE).toFixed(1);
      const to = (point) => (chart.steps ? `H${across(point)}V${down(point)}` : `L${across(point)} ${down(point)}`);
      const d = `M${across(run[0])} ${down(run[0])}${run.map(to).join("")}`;
      return [
        !index && h("path.area", { d: `${d}V${SIZE}H${across(run[0])}Z` }),
        h("path.stroke", { d, class: colour(field) }),
      ];
    }));
  const onpointermove = ({ clientX, currentTarget }) => {
    const { left, width } = currentTarget.getBoundingClientRect();
    set({ pointer: (clientX - left) / width });
  };
  const legend = (field) =>
    h("span.legend", { class: colour(field) }, `${chart.series[field]} `, h("b", chart.show(current?.[field])));
  return h("figure.panel", { class: chart.steps && "steps", "aria-label": chart.title },
    h("figcaption", h("h3", chart.title), h("div.legends", fields.map(legend))),
    h("div.axis", [top, top / 2, 0].map((value) => h("span", chart.show(value)))),
    h("div.plot", { onpointermove, onpointerleave: () => set({ pointer: null }) },
      h("svg", { viewBox: `0 0 ${SIZE} ${SIZE}`, preserveAspectRatio: "none", "aria-hidden": "true" },
        [0, SIZE / 2, SIZE].map((y) => h("line.grid", { x1: 0, x2: SIZE, y1: y, y2: y })),
        paths,
        pointed && h("line.pointer", { x1: across(pointed), x2: across(pointed), y1: 0, y2: SIZE })),
      state.history && !paths.flat().length && h("p.note", "Nothing measured yet")),
    h("div.times", h("span", `${RANGES[state.range]} ago`), h("span", "now")));
}

// A profile's lists of other things than jobs.

import { jobLink, profileLink } from "./address.js";
import { h } from "./dom.js";
import { age, count, duration, many, printable, rate, sentence } from "./format.js";
import { page } from "./paging.js";
import { state } from "./state.js";
import { badge, due, link, nothing, slots, when } from "./widgets.js";

const now = () => state.list.now;
const name = (text) => h("strong", { title: printable(text) }, printable(text));
const jobsOf = (list, filters, ...text) => link(profileLink(state.route.profile, list, filters), ...text);

// Tasks beyond the number that Redis keeps totals for are counted together.
const isOthers = ({ task }) => task === "*";
const total = (heading, field) => [heading, "number", (row) => {
  if (!row[field]) return h("span.muted", count(row[field]));
  return isOthers(row) ? count(row[field]) : jobsOf(field, { task: row.task }, count(row[field]));
}];

const LISTS = {
  workers: {
    idOf: (worker) => `${worker.name}/${worker.domain}`,
    none: ["No workers", "Start one with ", h("code", "fleet-worker tasks:app"), "."],
    summary: ({ workers }) => `${many(workers, "live worker")}.`,
    columns: [
      ["Worker", "name job", (worker) => name(worker.name)],
      ["State", "state", (worker) => badge(sentence(worker.state), worker.state === "active" ? "good" : "warn")],
      ["Slots", "wide", (worker) => h("span.meter", slots(worker.running, worker.slots), `${worker.running}/${worker.slots}`)],
      ["Domain", "key muted", (worker) => worker.domain ?? "default"],
      ["Executor", "key extra muted", (worker) => worker.executor],
      ["Heartbeat", "number", (worker) => `${age(worker.seen_ago)} ago`],
    ],
  },
  tasks: {
    idOf: (row) => row.task,
    none: ["No job has ended yet", "Each task's totals show here."],
    summary: () => "Totals since the profile was declared. The links lead to the jobs that are still kept.",
    columns: [
      ["Task", "name", (row) => (isOthers(row) ? "Other tasks" : jobsOf("all", { task: row.task }, name(row.task)))],
      total("Succeeded", "succeeded"), total("Failed", "failed"), total("Expired", "expired"), total("Cancelled", "cancelled"),
      ["Mean run", "number", (row) => duration(row.call_mean)],
    ],
  },
  keys: {
    idOf: (row) => row.key,
    none: ["No key has unfinished jobs", "The keys with the most jobs show here."],
    summary: (_, { rows, seen, total }) => {
      if (seen < total) return `The busiest among ${count(seen)} of the ${many(total, "key")} with unfinished jobs.`;
      return `${rows.length < total ? `The ${rows.length} busiest of ` : ""}${many(total, "key")} with unfinished jobs.`;
    },
    columns: [
      ["Key", "name", ({ key }) => jobsOf("unfinished", { key }, name(key))],
      ["Held back", "state condition", keyCondition],
      ["Unfinished", "number", (row) => count(row.unfinished)],
      ["Running", "number", (row) => count(row.running)],
      ["Budget", "number", (row) => (row.budget ? count(row.budget) : nothing())],
      ["Rate", "number", (row) => (row.rate ? `${rate(row.rate)} /s` : nothing())],
    ],
  },
  holders: {
    idOf: (holder) => holder.id,
    none: ["No caller holds a slot", "Code that runs inside slot() shows here."],
    summary: ({ holders, waiters }) =>
      `Callers of slot() hold ${many(holders, "slot")}, and ${count(waiters)} more ${waiters === 1 ? "waits" : "wait"}.`,
    columns: [
      ["Process", "name", (holder) => name(holder.process)],
      ["Slots", "number", (holder) => count(holder.weight)],
      ["Held for", "number", (holder) => age(now() - holder.started_at)],
    ],
  },
  windows: {
    idOf: (buffer) => `${buffer.task}/${buffer.key}`,
    none: ["No items wait", "Items show here by key, until a window takes them."],
    summary: ({ items }) => `Windows have ${many(items, "item")} waiting.`,
    columns: [
      ["Key", "name", ({ key }) => name(key)],
      ["Task", "key", ({ task }) => printable(task)],
      ["Items", "number", ({ items }) => count(items)],
      ["Oldest", "number", (buffer) => when(buffer.oldest_at, now())],
      ["Next window", "wide", nextWindow],
    ],
  },
  schedules: {
    idOf: (schedule) => schedule.name,
    none: ["No schedules", "Tasks with ", h("code", "cron"), " or ", h("code", "every"), " show here, as do those from ", h("code", "app.schedules.put"), "."],
    summary: (_, { whole, rows }) => (whole ? `${many(rows.length, "schedule")}.` : "Schedules, by name."),
    columns: [
      ["Schedule", "name", (schedule) => name(schedule.name)],
      ["Task", "key", ({ task }) => jobsOf("all", { task }, printable(task))],
      ["When", "wide", timing],
      ["Next", "number", (schedule) => due(schedule.next_tick, now())],
      ["Last job", "number", ({ last_job, last_tick }) => (last_job ? link(jobLink(last_job), when(last_tick, now())) : nothing())],
      ["Last success", "number", (schedule) => when(schedule.last_success, now())],
    ],
  },
};

function keyCondition({ held_back, throttled_for, running, budget, rate }) {
  if (throttled_for) return badge(`Throttled for ${age(throttled_for)}`, "warn");
  if (!held_back) return nothing();
  return badge(!rate || (budget && running >= budget) ? "By its budget" : "By its rate", "full");
}

function timing({ cron, every, timezone }) {
  return cron ? [h("code", cron), h("span.muted", ` ${timezone}`)] : `every ${duration(every)}`;
}

function nextWindow({ job, stuck, due_at }) {
  if (!job) return due(due_at, now());
  return link(jobLink(job), stuck ? h("span.error", "Its window keeps failing") : "Waits for its job");
}

export function otherList(profile) {
  const { summary, ...kind } = LISTS[state.route.list];
  return page({ ...kind, summary: state.list?.now && summary(profile, state.list) });
}

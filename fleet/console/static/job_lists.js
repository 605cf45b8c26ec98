// Lists of jobs, and of the causes of dead letters.

import { actOnJob, verbsFor } from "./actions.js";
import { jobLink, profileLink } from "./address.js";
import { actOnSearch } from "./bulk.js";
import { h } from "./dom.js";
import { age, count, duration, many, printable, sentence } from "./format.js";
import { JOB_LISTS, TABS } from "./list_names.js";
import { page } from "./paging.js";
import { state } from "./state.js";
import { button, due, errorText, link, nothing, progress, stateBadge, when } from "./widgets.js";

const now = () => state.list.now;
const hasStarted = (job) => job.state === "running" || job.finished_at;
// A quick job can move on between being listed and being read.
const movedOn = (job) => [stateBadge(job), h("span.muted", " since it was listed")];

const JOB = ["Job", "name job", jobName];
const KEY = ["Key", "key", keyLink];
const STATE = ["State", "state", stateBadge];
const ERROR = ["Error", "wide", (job) => (job.error ? h("span.two-lines", errorText(job.error)) : nothing())];
const LAST_ERROR = ["Last error", "wide", (job) => (hasStarted(job) ? movedOn(job) : ERROR[2](job))];
const ATTEMPTS = ["Attempts", "number short extra", (job) => count(job.attempts)];
const SUBMITTED = ["Submitted", "number", (job) => when(job.submitted_at, now())];
const ENDED = ["Ended", "number", (job) => when(job.finished_at, now())];
const BUTTONS = ["", "buttons", jobButtons];
const CANCEL = ["", "buttons one", (job) => !job.finished_at && jobButtons(job)];

const WAITING = [JOB, KEY, LAST_ERROR, ATTEMPTS, SUBMITTED, CANCEL];
const CHANGED = ["Changed", "number", (job) => when(job.finished_at ?? job.started_at ?? job.submitted_at, now())];
const MIXED = [JOB, STATE, KEY, ERROR, CHANGED, BUTTONS];
const COLUMNS = {
  running: [
    JOB, KEY, ["Progress", "wide", progressOrStop], ["Worker", "extra muted worker", (job) => job.worker],
    ["Running for", "number", (job) => (job.started_at ? age(now() - job.started_at) : nothing())], CANCEL,
  ],
  queued: WAITING,
  pending: WAITING,
  delayed: [JOB, KEY, LAST_ERROR, ATTEMPTS, ["Due", "number", dueTime], CANCEL],
  flows: [JOB, STATE, ["Steps done", "wide", progressOrStop], SUBMITTED, CANCEL],
  dead: [JOB, KEY, ERROR, ATTEMPTS, ENDED, BUTTONS],
  ended: [JOB, STATE, KEY, ERROR, ["Ran", "number short extra", (job) => duration(job.call_duration)], ENDED, BUTTONS],
};

const NONE = {
  running: ["No job is running", "Jobs show here while they hold a slot."],
  queued: ["No job is queued", "Jobs show here while they wait for a slot."],
  delayed: ["No job is delayed", "Jobs show here while they wait for their time, or for a retry."],
  dead: ["No dead letters", "Jobs that fail for good are kept here, with their tracebacks."],
  pending: ["No pending steps", "A flow's steps show here while they wait for room in the queue."],
  flows: ["No unfinished flows", "A flow is listed in the profile of its job."],
};

const CAUSES = [
  ["Task", "name task", (cause) => link(causeLink(cause), h("strong", printable(cause.task)))],
  ["Jobs", "number short", (cause) => h("a.link", { href: causeLink(cause), tabindex: -1 }, h("b", count(cause.count)))],
  ["Error", "wide", (cause) => h("span.two-lines", link(jobLink(cause.job_id), errorText(cause.error)))],
  ["First", "number extra", (cause) => when(cause.first_at, now())],
  ["Last", "number", (cause) => when(cause.last_at, now())],
  ["", "buttons for-all", (cause) => bulkButtons({ ...state.route, filters: { ...state.route.filters, cause: cause.id } }, cause)],
];

/** `profile` is left out for a search of all profiles. */
export function jobList(profile) {
  const { route, list } = state;
  const { tab, causes } = JOB_LISTS[route.list];
  return page({
    columns: route.grouped ? CAUSES : (COLUMNS[tab ?? route.list] ?? MIXED),
    idOf: (row) => row.id,
    none: none(profile),
    summary: list && summary(profile),
    controls: profile && causes && grouping(),
    buttons: profile && list?.rows.length > 0 && bulkButtons(route),
  });
}

function summary(profile) {
  const { route, list } = state;
  const { noun } = JOB_LISTS[route.list];
  if (route.grouped) {
    const part = list.total > list.rows.length ? ` These are the ${count(list.rows.length)} largest.` : "";
    return `${many(list.total, "cause")} of ${many(list.jobs, noun)}.${part}`;
  }
  const all = profile?.[TABS[route.list]?.size];
  const size = list.whole ? list.rows.length : route.filtered ? list.matches : all;
  if (size == null) return `${sentence(noun)}s${route.filtered ? " that match" : ""}.`;
  return route.filtered ? `Found ${many(size, noun)}${all >= size ? ` among ${count(all)}` : ""}.` : `${many(size, noun)}.`;
}

/** What takes slots or room without being a job is named, or the figures above would seem to be wrong. */
function none(profile) {
  const { list, filtered } = state.route;
  const kept = "A job that has ended is kept only for as long as its keep_result or keep_dead says.";
  if (filtered) return ["No job matches", "The task and the key must match exactly. ", kept];
  const see = (other, text) => [NONE[list][0], link(profileLink(profile.name, other), text), "."];
  if (list === "running" && profile?.holders) return see("holders", `Callers of slot() hold ${many(profile.holders, "slot")}`);
  if (list === "queued" && profile?.items) return see("windows", `Windows have ${many(profile.items, "item")} waiting`);
  return NONE[list] ?? [`No ${JOB_LISTS[list].noun}s`, !JOB_LISTS[list].actions.includes("cancel") && kept];
}

function grouping() {
  const { profile, list, filters, grouped } = state.route;
  const { cause: _, ...others } = filters;
  const way = (label, query, current) => h("a", { href: profileLink(profile, list, query), "aria-current": current && "true" }, label);
  return h("div.segments", way("Each job", filters, !grouped), way("By cause", { ...others, by: "cause" }, grouped));
}

const causeLink = ({ id }) => profileLink(state.route.profile, state.route.list, { ...state.route.filters, cause: id });

function bulkButtons(search, cause) {
  const which = cause ? "these" : "all";
  return JOB_LISTS[search.list].actions.map((verb) =>
    button(`${sentence(verb)} ${which}…`, () => actOnSearch(verb, search, cause), { class: "small" }));
}

function jobButtons(job) {
  // A row that is missing from one page of several may only have moved to the next.
  const unusable = job.missing && (state.list.whole || state.actedOn === job.id);
  return verbsFor(job).map((verb) => button(sentence(verb), () => actOnJob(verb, job), { class: "small", unusable }));
}

function jobName({ id, task }) {
  return h("a.link", { href: jobLink(id), title: `${task} ${id}` },
    h("strong", task), " ", h("code", state.route.profile ? id.slice(id.indexOf(":") + 1) : id));
}

function keyLink({ key, profile }) {
  if (!key) return nothing();
  return h("a.link", { href: profileLink(profile, "all", { key }), title: printable(key), tabindex: -1 }, printable(key));
}

function progressOrStop(job) {
  if (job.stopping) return h("span.two-lines", stateBadge(job), h("span.muted", ` ${job.state}, but its work goes on`));
  if (job.finished_at) return movedOn(job);
  return job.progress ? progress(job.progress) : nothing();
}

function dueTime(job) {
  if (job.due_at) return due(job.due_at, now());
  return hasStarted(job) ? nothing() : h("span.muted", job.state === "queued" ? "with its batch" : "after the breaker");
}

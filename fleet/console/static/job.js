// One job in full.

import { actOnJob, verbsFor } from "./actions.js";
import { jobLink, profileLink, searchLink } from "./address.js";
import { h } from "./dom.js";
import { flowTree } from "./flow.js";
import { count, duration, moment, printable, sentence } from "./format.js";
import { findingItems } from "./profile.js";
import { allProfiles, state } from "./state.js";
import { badge, button, due, empty, errorText, facts, link, progress, stateBadge, when } from "./widgets.js";

export function jobView() {
  const { job, viewFailure, failure } = state;
  if (!job && viewFailure?.status === 404) {
    return empty("No such job", `${sentence(viewFailure.message)}. `, link(searchLink(), "Search for another"), ".");
  }
  if (!job) return viewFailure && empty("The job cannot be read", sentence(viewFailure.message));
  const { details, flow } = job;
  const { error } = details;
  return [
    header(job),
    viewFailure && !failure && h("p.banner.bad", { role: "alert" }, `${sentence(viewFailure.message)}. What is shown is out of date.`),
    job.gone && h("p.banner.warn", { role: "status" }, "Redis no longer keeps this job. This is how it stood when it was last read."),
    h("section.panel.card", { "aria-label": "Facts" }, jobFacts(job)),
    error && card(job.finished_at ? "Error" : "Last error",
      h("p.message", errorText(error)), error.traceback && text("Traceback", error.traceback)),
    details.result != null && card("Result", text("Result", details.result)),
    // A flow's own job has no arguments.
    (!flow.outline || details.step_of || details.arguments?.length > 0) && card("Arguments", argumentsOf(job)),
    details.headers.length > 0 && card("Headers", text("Headers", details.headers.join("\n"))),
    details.earlier_attempts.length > 0 && card("Earlier attempts", attempts(job)),
    flow.outline && card("Flow", flowTree(flow.outline, job.id)),
  ];
}

const card = (title, ...content) => h("section.panel.card", { key: title }, h("h2.caption", title), content);
const text = (name, content) => h("pre", { tabindex: 0, role: "region", "aria-label": name }, content);

function header(job) {
  const profile = allProfiles().find(({ name }) => name === job.profile);
  const waits = !job.gone && ["queued", "pending"].includes(job.state) && profile;
  const holding = waits && profile.findings.filter(({ tone }) => tone !== "idle");
  const withName = (finding) => ({ ...finding, sentence: `${profile.name}: ${finding.sentence}` });
  return h("header",
    h("p.trail", link(profileLink(job.profile), job.profile), " / ", h("code", job.id)),
    h("div.title",
      h("h1", job.task),
      job.gone ? badge("No longer kept", "idle") : stateBadge(job),
      h("div.buttons", verbsFor(job).map((verb) => button(sentence(verb), () => actOnJob(verb, job), { unusable: job.gone })))),
    h("ul.remarks",
      job.stopping && !job.gone && h("li.warn", `Its state is ${job.state}, but its work has not stopped yet, and still holds a slot.`),
      job.why_it_waits && h("li.bad", `${sentence(job.why_it_waits)}.`),
      waits && findingItems({ ...profile, findings: holding.map(withName) })));
}

function jobFacts(job) {
  const time = (at, relative = when) => at && [moment(at), " ", h("span.muted", relative(at, job.now))];
  const { key, profile, details } = job;
  return facts({
    Submitted: time(job.submitted_at),
    Due: job.state === "delayed" && time(job.due_at, due),
    Started: time(job.started_at),
    Ended: time(job.finished_at),
    Waited: job.queue_duration != null && duration(job.queue_duration),
    Ran: job.call_duration != null && duration(job.call_duration),
    Attempts: count(job.attempts),
    Progress: job.progress && progress(job.progress),
    Key: key && link(profileLink(profile, "all", { key }), printable(key)),
    Domain: job.domain,
    Worker: job.worker,
    "Step of": details.step_of && link(jobLink(details.step_of), h("code", details.step_of)),
  });
}

function argumentsOf({ state, details }) {
  if (details.arguments?.length) return text("Arguments", details.arguments.join(",\n"));
  if (details.arguments) return h("p.muted", "It has none.");
  if (details.unreadable) return h("p.muted", `${sentence(details.unreadable)}.`);
  return h("p.muted", state === "succeeded" ? "Redis deletes a job's arguments when it succeeds." : "They are no longer kept.");
}

function attempts({ details }) {
  const attempt = ({ number, started_at, duration: seconds, worker, error }) =>
    h("li",
      h("p.message", h("b", `Attempt ${number}`), " ", errorText(error)),
      h("p.muted", `Started ${moment(started_at)} and ran for ${duration(seconds)}`, worker && ` on ${worker}`));
  return h("ol.attempts", { "aria-label": "Earlier attempts" }, details.earlier_attempts.map(attempt));
}

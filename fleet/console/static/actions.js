// What an operator can do to one profile or job. An action on a job is always confirmed, in a dialog that names it.

import { post } from "./api.js";
import { backButton, closeDialog, openDialog } from "./dialog.js";
import { h } from "./dom.js";
import { count, printable, sentence } from "./format.js";
import { refresh } from "./reading.js";
import { set } from "./state.js";
import { errorText } from "./widgets.js";

const TOAST_MS = { good: 5000, bad: 15_000 };

/** `one` and `all` say what follows from it, for one job and for many. */
export const VERBS = {
  retry: {
    doing: "Retrying", done: "Retried", style: "primary",
    one: "It is queued again, with the same arguments.",
    all: "They are queued again, with the same arguments.",
  },
  discard: {
    doing: "Discarding", done: "Discarded", style: "danger",
    one: "Its arguments and traceback are deleted for good.",
    all: "Their arguments and tracebacks are deleted for good.",
  },
  cancel: {
    doing: "Cancelling", done: "Cancelled", style: "danger",
    one: "It ends now, and any work under way is stopped.",
    all: "They end now, and any work under way is stopped.",
  },
  forget: {
    doing: "Forgetting", done: "Forgot", style: "danger",
    one: "Its outcome is deleted for good, so no caller can read it.",
    all: "Their outcomes are deleted for good, so no caller can read them. That includes any dead letters among them.",
  },
};

let toastTimer;

export function toast(text, tone = "good") {
  set({ toast: { text, tone } });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => set({ toast: null }), TOAST_MS[tone]);
}

async function act(done, path, query, body) {
  try {
    await post(path, query, body);
    toast(done);
  } catch (error) {
    toast(sentence(error.message), "bad");
  }
  await refresh();
}

export const pause = ({ name }) => act(`Paused ${name}. Running jobs will finish.`, ["profiles", name, "pause"]);
export const resume = ({ name }) => act(`Resumed ${name}.`, ["profiles", name, "resume"]);

export function setBudget({ name, budget, overrides, adaptive }) {
  const change = (value, done) => {
    closeDialog();
    act(done, ["profiles", name, "budget"], {}, { budget: value });
  };
  const reset = () => change(null, `${name} has the budget that its code declares.`);
  // The field starts empty, so that nothing typed can be joined to the old number.
  openDialog().show(
    `Budget of ${name}`,
    [
      h("label", `New budget (it is ${count(budget)} now)`,
        h("input", { name: "budget", type: "number", min: 1, max: 1e9, required: true, autocomplete: "off" })),
      h("p", `This overrides ${adaptive ? "the adaptive budget" : "the code"} until it is reset. `,
        "If you lower it, running jobs still finish."),
    ],
    [backButton(), overrides.budget && h("button", { type: "button", onclick: reset }, "Reset"), h("button.primary", "Save")],
    (form) => change(Number(form.get("budget")), `The budget of ${name} is ${count(Number(form.get("budget")))}.`),
  );
}

/** The verbs that suit a job's state. */
export function verbsFor({ state, stopping, is_dead_letter }) {
  if (stopping) return [];
  if (is_dead_letter) return ["retry", "discard"];
  return ["succeeded", "expired", "cancelled"].includes(state) ? ["forget"] : ["cancel"];
}

export function actOnJob(verb, job) {
  const { done, one, style } = VERBS[verb];
  openDialog().show(
    `${sentence(verb)} this job?`,
    [
      h("div.subject",
        h("div", h("strong", job.task), " ", h("code", job.id)),
        job.key && h("div", "Key ", h("code", printable(job.key))),
        job.error && h("div", errorText(job.error))),
      h("p", one),
    ],
    [backButton(), h("button", { class: style }, `${sentence(verb)} job`)],
    () => {
      closeDialog();
      set({ actedOn: job.id });
      act(`${done} ${job.id}.`, ["jobs", job.id, verb], { submitted_at: Math.round(job.submitted_at * 1000) });
    },
  );
}

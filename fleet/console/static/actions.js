// What an operator can do. What cannot be undone must be confirmed first.

import { post } from "./api.js";
import { draw, h } from "./dom.js";
import { sentence } from "./format.js";
import { refresh, set } from "./state.js";

const TOAST_MS = 5000;
const dialog = document.getElementById("dialog");
let toastTimer;

async function act(kind, name, action, done, body) {
  let toast = { text: done, tone: "good" };
  try {
    await post(`${kind}/${encodeURIComponent(name)}/${action}`, body);
  } catch (error) {
    toast = { text: sentence(error.message), tone: "bad" };
  }
  set({ toast });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => set({ toast: null }), TOAST_MS);
  await refresh();
}

function showDialog(title, content, buttons, answer) {
  const onsubmit = (event) => {
    event.preventDefault();
    dialog.close();
    answer(new FormData(event.target));
  };
  const back = h("button", { type: "button", onclick: () => dialog.close() }, "Back");
  dialog.replaceChildren();
  draw(dialog, h("form", { onsubmit }, h("h2", { id: "dialog-title" }, title), content, h("footer", back, buttons)));
  dialog.showModal();
}

export const pause = ({ name }) => act("profiles", name, "pause", `Paused ${name}. Running jobs will finish.`);
export const resume = ({ name }) => act("profiles", name, "resume", `Resumed ${name}.`);
export const retry = ({ id }) => act("jobs", id, "retry", `Queued ${id} again.`);

export function setBudget({ name, budget, overrides }) {
  const change = (value, done) => act("profiles", name, "budget", done, { budget: value });
  const reset = () => {
    dialog.close();
    change(null, `${name} has the budget that its code declares.`);
  };
  showDialog(
    `Budget of ${name}`,
    [
      h("label", "Jobs at once in the whole fleet",
        h("input", { name: "budget", type: "number", min: 1, max: 1e9, required: true, value: budget })),
      h("p", "This stands above the code until it is reset. If you lower it, running jobs still finish."),
    ],
    [overrides.budget && h("button", { type: "button", onclick: reset }, "Reset"), h("button.primary", "Save")],
    (form) => change(Number(form.get("budget")), `The budget of ${name} is ${form.get("budget")}.`),
  );
}

function confirm(job, verb, consequence, done) {
  showDialog(
    `${sentence(verb)} this job?`,
    [h("p.subject", h("strong", job.task), " ", h("code", job.id)), h("p", consequence)],
    h("button.danger", `${sentence(verb)} job`),
    () => act("jobs", job.id, verb, `${done} ${job.id}.`),
  );
}

export const cancel = (job) => confirm(job, "cancel", "It ends now, and any work under way is stopped.", "Cancelled");
export const discard = (job) => confirm(job, "discard", "Its arguments and traceback are deleted for good.", "Discarded");

// The one dialog. It is drawn from what was chosen when it opened, so no refresh can change what it acts on.

import { draw, h } from "./dom.js";
import { keepingFocus } from "./focus.js";

const element = document.getElementById("dialog");
let current = null;

export const closeDialog = () => element.close();

/** Returns `isOpen`, and `show(title, content, buttons, onSubmit)`, which does nothing once this dialog has closed. */
export function openDialog() {
  const dialog = {
    isOpen: () => current === dialog && element.open,
    show(title, content, buttons, onSubmit) {
      const onsubmit = (event) => {
        event.preventDefault();
        if (dialog.isOpen()) onSubmit?.(new FormData(event.target));
      };
      if (current !== dialog) return;
      const form = h("form", { onsubmit, tabindex: -1 }, h("h2", { id: "dialog-title" }, title), content, h("footer", buttons));
      keepingFocus(() => draw(element, form));
      if (isNew) element.showModal();
      if (isNew) element.querySelector("input, button").focus();
      isNew = false;
    },
  };
  let isNew = true;
  current = dialog;
  element.replaceChildren();
  return dialog;
}

/** It comes first and so has the focus, and a second press of Enter confirms nothing. */
export const backButton = (label = "Back") => h("button", { key: "back", type: "button", onclick: closeDialog }, label);

// The one dialog. It is drawn from what was chosen when it opened, so no refresh can change what it acts on.

import { draw, h } from "./dom.js";
import { keepingFocus } from "./focus.js";

const element = document.getElementById("dialog");
let current = null;

export const closeDialog = () => element.close();

/** Returns `isOpen`, and `show(title, content, buttons, onSubmit)`, which does nothing once this dialog has closed. */
export function openDialog() {
  let isNew = true;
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
      if (!isNew) return;
      isNew = false;
      element.showModal();
      element.querySelector("input, button").focus();
    },
  };
  current = dialog;
  element.replaceChildren();
  return dialog;
}

/** It has the focus at first, so a second Enter confirms nothing. It keeps to the left, where no other button comes. */
export const backButton = (label = "Back") => h("button.back", { type: "button", onclick: closeDialog }, label);

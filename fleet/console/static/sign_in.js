// Asks for the token.

import { h } from "./dom.js";
import { sentence } from "./format.js";
import { refresh } from "./reading.js";
import { state } from "./state.js";
import { token, tokenIn } from "./token.js";

export const brand = () => [h("img", { src: "static/icon.svg", alt: "" }), h("span", "Fleet")];

export function signIn() {
  const onsubmit = (event) => {
    event.preventDefault();
    const given = new FormData(event.target).get("token").trim();
    token.set(tokenIn(given) ?? given);
    event.target.reset();
    refresh();
  };
  const { status, message } = state.failure;
  const refusal = status === 403 ? `${sentence(message)}.` : token.get() && "The coordinator refused that token. It may have made a new one.";
  return h("form.panel.sign-in", { onsubmit, method: "post" },
    h("h1.brand", brand()),
    h("p", "This console needs a token. ", h("code", "fleet coordinator"), " prints a link with one when it starts. ",
      "If it was given ", h("code", "FLEET_CONSOLE_TOKEN"), ", use that instead."),
    h("p", "This browser keeps the token until you sign out."),
    h("label", "Token or link",
      h("input", { name: "token", type: "password", required: true, autofocus: true, pattern: " *[!-~]+ *" })),
    refusal && h("p.error", { role: "alert" }, refusal),
    h("button.primary", "Sign in"));
}

export function signOut() {
  token.forget();
  location.reload();
}

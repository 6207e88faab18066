// All that is shown without a session.

import { signIn } from "../api.js";
import { h } from "../dom.js";
import { connect } from "../live.js";
import { state, update } from "../state.js";

export function signInPage() {
  return h(
    "main.sign-in",
    h("img", { src: "dashboard/icon.svg", alt: "", width: 40, height: 40 }),
    h("h1", "Sign in to loopwarden"),
    state.trouble && h("p.error", { role: "alert" }, state.trouble),
    h("p", "Run this where the daemon runs, and open the link that it prints:"),
    h("pre.quoted", "loopwarden dashboard"),
    h(
      "form",
      { onsubmit },
      h(
        "label",
        "Or paste the token",
        h("input", { type: "password", name: "token", required: true, autocomplete: "off" }),
      ),
      h("button.primary", "Sign in"),
    ),
  );
}

async function onsubmit(event) {
  event.preventDefault();
  try {
    await signIn(event.target.token.value.trim());
  } catch (error) {
    return update({
      trouble: error.status === 401 ? "That is not the token." : `Could not sign in: ${error.message}.`,
    });
  }
  update({ connection: "connecting", trouble: "" });
  connect();
}

// The one dialog, and the line that says what just happened.

import { Refusal } from "./api.js";
import { h, patch } from "./dom.js";

const dialog = document.getElementById("dialog");
const line = document.getElementById("toast");
let fading;

export function toast(text) {
  line.textContent = text;
  clearTimeout(fading);
  fading = setTimeout(() => line.replaceChildren(), Math.max(5000, 60 * text.length));
}

/** Only a refusal shows that nothing was done. A daemon that is slow or frozen acts on the request later. */
function explained(error, mayBeDone) {
  if (error instanceof Refusal) return `${mayBeDone ? "Refused this time" : "Not done"}: ${error.message}`;
  return `It is unknown whether this was done: ${error.message}. The page will show it once the daemon answers.`;
}

/** With `confirm`, a form: it stays open, with the error, if `act(values)` fails. */
export function showDialog(title, content, { confirm, act } = {}) {
  const draw = ({ busy = false, error = "" }) =>
    patch(
      dialog,
      h(
        "form",
        { onsubmit: busy ? (event) => event.preventDefault() : submit },
        h("h2", { id: "dialog-title" }, title),
        h("div.fields", content),
        error && h("p.error", { role: "alert" }, error),
        h(
          "div.actions",
          h("button", { type: "button", onclick: () => dialog.close() }, confirm ? "Cancel" : "Close"),
          confirm && h("button.primary", { "aria-disabled": busy && "true" }, confirm),
        ),
      ),
    );

  let mayBeDone = false;
  async function submit(event) {
    event.preventDefault();
    const form = event.target;
    draw({ busy: true });
    try {
      toast(await act(Object.fromEntries(new FormData(form))));
      if (form.isConnected) dialog.close();
    } catch (error) {
      const text = explained(error, mayBeDone);
      mayBeDone ||= !(error instanceof Refusal);
      if (form.isConnected && dialog.open) draw({ error: text });
      else toast(text);
    }
  }

  dialog.replaceChildren();
  draw({});
  dialog.showModal();
}

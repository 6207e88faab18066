// The one dialog, and the line that says what just happened.

import { h, patch } from "./dom.js";

const dialog = document.getElementById("dialog");
const line = document.getElementById("toast");
let fading;

export function toast(text) {
  line.textContent = text;
  clearTimeout(fading);
  fading = setTimeout(() => line.replaceChildren(), 5000);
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

  async function submit(event) {
    event.preventDefault();
    const form = event.target;
    draw({ busy: true });
    try {
      toast(await act(Object.fromEntries(new FormData(form))));
      if (form.isConnected) dialog.close();
    } catch (error) {
      if (form.isConnected && dialog.open) draw({ error: `Not done: ${error.message}` });
      else toast(`Not done: ${error.message}`);
    }
  }

  dialog.replaceChildren();
  draw({});
  dialog.showModal();
}

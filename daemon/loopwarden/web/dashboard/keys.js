// The keyboard's shortcuts. Everything else is reached with Tab.

import { showDialog } from "./dialog.js";
import { h } from "./dom.js";
import { state, update } from "./state.js";
import { switchTheme } from "./theme.js";

const go = (address) => () => location.assign(address);

const KEYS = {
  j: ["Next loop", () => step(1)],
  k: ["Previous loop", () => step(-1)],
  "/": ["Search the loops", search],
  o: ["Overview", go("#/")],
  i: ["Inbox", go("#/inbox")],
  h: ["Health", go("#/health")],
  c: ["Copy the open loop's prompt", () => document.getElementById("copy-prompt")?.click()],
  t: ["Light or dark", switchTheme],
  "?": ["These shortcuts", showKeys],
};

export function onKey(event) {
  const busy = state.connection === "signed-out" || document.querySelector("dialog[open]");
  if (busy || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.id === "search") return inSearch(event);
  if (event.target.matches("input, textarea, select") || !KEYS[event.key]) return;
  event.preventDefault();
  KEYS[event.key][1]();
}

export function showKeys() {
  showDialog(
    "Keyboard shortcuts",
    h(
      "dl.keys",
      Object.entries(KEYS).map(([key, [does]]) => [h("dt", h("kbd", key)), h("dd", does)]),
    ),
  );
}

function inSearch(event) {
  if (event.key === "Escape") {
    update({ search: "" });
    event.target.blur();
  } else if (event.key === "Enter" || event.key === "ArrowDown") {
    event.preventDefault();
    choose(document.querySelector("a.row"));
  }
}

function search() {
  const field = document.getElementById("search");
  if (field.offsetParent) field.select();
  else location.assign("#/loops");
}

function step(by) {
  const rows = [...document.querySelectorAll("a.row")];
  choose(rows[rows.findIndex((row) => row.hash === location.hash) + by]);
}

function choose(row) {
  row?.focus();
  row?.click();
}

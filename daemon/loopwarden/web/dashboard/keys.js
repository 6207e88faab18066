// The keyboard's shortcuts. Everything else is reached with Tab.

import { showDialog } from "./dialog.js";
import { h } from "./dom.js";
import { address, go, loopAddress, narrow } from "./places.js";
import { state } from "./state.js";
import { switchTheme } from "./theme.js";
import { listed, showRow } from "./views/list.js";

const open = (page) => () => go(address(page));

const KEYS = {
  j: ["Next loop", () => step(1)],
  k: ["Previous loop", () => step(-1)],
  "/": ["Search the loops", search],
  o: ["Overview", open("overview")],
  i: ["Inbox", open("inbox")],
  h: ["Health", open("health")],
  m: ["Only mine, or everyone's", () => narrow({ mine: !state.mine })],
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
    narrow({ search: "" });
    event.target.blur();
  } else if (event.key === "Enter" || event.key === "ArrowDown") {
    event.preventDefault();
    choose(0);
  }
}

async function search() {
  const field = document.getElementById("search");
  // A narrow window shows the list as a page of its own.
  if (!field?.offsetParent) await go(address("loops"));
  field?.select();
}

const step = (by) => choose(listed().findIndex((loop) => loop.loop === state.open) + by);

async function choose(index) {
  const loop = listed()[index];
  if (!loop) return;
  showRow(index);
  await go(loopAddress(loop.loop));
  const row = document.querySelector("a.row[aria-current]");
  (row.offsetParent ? row : document.querySelector("main")).focus({ preventScroll: !row.offsetParent });
}

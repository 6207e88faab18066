// What surrounds every page: the bar, the banners and the list of loops.

import { h } from "../dom.js";
import { clock, number } from "../format.js";
import { showKeys } from "../keys.js";
import { state } from "../state.js";
import { store } from "../storage.js";
import { switchTheme } from "../theme.js";
import { faults, healthPage } from "./health.js";
import { inboxPage, waiting } from "./inbox.js";
import { loopList } from "./list.js";
import { loopPage } from "./loop.js";
import { overviewPage } from "./overview.js";
import { icon, loopNamed, prose } from "./parts.js";

const PAGES = {
  overview: overviewPage,
  loops: overviewPage,
  loop: loopPage,
  inbox: inboxPage,
  health: healthPage,
};
const CONNECTIONS = { live: "Live", connecting: "Connecting", lost: "Offline" };

export function title() {
  const count = waiting().length;
  return `${count ? `(${count}) ` : ""}${state.open ? `${loopNamed(state.open)?.short ?? "Loop"} · ` : ""}loopwarden`;
}

export function frame() {
  return h(
    "div.frame",
    { "data-page": state.page },
    h("button.skip", { onclick: () => document.querySelector("main").focus() }, "Skip to the content"),
    bar(),
    state.loaded && loopList(),
    h(
      "main",
      { tabindex: -1 },
      banner(),
      state.loaded && h("div.page", { key: state.open ?? state.page }, PAGES[state.page]()),
    ),
  );
}

function bar() {
  return h(
    "header.bar",
    h(
      "a.brand",
      { href: "#/" },
      h("img", { src: "dashboard/icon.svg", alt: "", width: 22, height: 22 }),
      "loopwarden",
    ),
    h(
      "nav",
      { "aria-label": "Pages" },
      tab("overview", "Overview"),
      tab("loops", "Loops"),
      tab("inbox", "Inbox", waiting().length, "escalate"),
      tab("health", "Health", faults().length, "warn"),
    ),
    h(
      "div.tools",
      h(
        "span.connection",
        { role: "status", "data-connection": state.connection },
        CONNECTIONS[state.connection],
      ),
      tool("keys", "Keyboard shortcuts", showKeys),
      tool("theme", "Light or dark", switchTheme),
      tool("leave", "Sign out", signOut),
    ),
  );
}

function tab(page, text, count, tone) {
  const current = state.page === page || (page === "loops" && state.page === "loop");
  return h(
    `a.to-${page}`,
    { href: `#/${page}`, "aria-current": current && "page" },
    text,
    count > 0 && [" ", h("span.count", { "data-tone": tone }, number(count))],
  );
}

const tool = (name, label, onclick) =>
  h(`button.tool.for-${name}`, { "aria-label": label, title: label, onclick }, icon(name));

function signOut() {
  store("session", null);
  location.reload();
}

function banner() {
  const say = (tone, role, heading, text) =>
    h("p.banner", { "data-tone": tone, role }, h("strong", heading), " ", prose(text));
  const daemon = state.daemon.value ?? {};
  if (state.connection === "lost") {
    const advice =
      "Trying again; what you see may be out of date. After a restart, `loopwarden dashboard` gives a new link.";
    return say("stop", "alert", `Connection lost: ${state.trouble.replace(/\.$/, "")}.`, advice);
  }
  if (daemon.paused) {
    const until = daemon.paused_until ? ` until ${clock(daemon.paused_until)}` : "";
    return say("warn", "status", `Paused${until}.`, "Loops are judged, and nothing is denied.");
  }
  return (
    daemon.mode === "observe" &&
    say("ok", "status", "Observe mode.", "Loops are judged, and nothing is denied.")
  );
}

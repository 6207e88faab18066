// What surrounds every page: the bar, the banners and the list of loops.

import { h } from "../dom.js";
import { clock, number } from "../format.js";
import { showKeys } from "../keys.js";
import { address } from "../places.js";
import { state } from "../state.js";
import { store } from "../storage.js";
import { switchTheme } from "../theme.js";
import { failuresPage } from "./failures.js";
import { mineSwitch } from "./filters.js";
import { diagnosed, healthPage } from "./health.js";
import { inboxPage, waiting } from "./inbox.js";
import { loopList } from "./list.js";
import { loopPage } from "./loop.js";
import { overviewPage } from "./overview.js";
import { empty, icon, loopLink, loopNamed, prose } from "./parts.js";
import { spendPage } from "./spend.js";

const PAGES = {
  overview: overviewPage,
  loops: overviewPage,
  loop: () => (state.open ? loopPage() : noSingleLoop()),
  inbox: inboxPage,
  failures: failuresPage,
  spend: spendPage,
  health: healthPage,
};
const CONNECTIONS = { live: "Live", connecting: "Connecting", lost: "Offline" };

export function title() {
  const count = waiting().length;
  const news = state.connection === "lost" ? "(offline) " : count ? `(${count}) ` : "";
  return `${news}${state.open ? `${loopNamed(state.open).short} · ` : ""}loopwarden`;
}

export function frame() {
  // Health needs no loops, and is wanted most when they cannot be read.
  const ready = state.loaded || state.page === "health";
  return h(
    "div.frame",
    { "data-page": state.page, "data-stale": state.connection !== "live" },
    h("button.skip", { onclick: () => document.querySelector("main").focus() }, "Skip to the content"),
    bar(),
    state.loaded && loopList(),
    h(
      "main",
      { tabindex: -1 },
      banner(),
      ready && h("div.page", { key: state.asked ?? state.page }, PAGES[state.page]()),
    ),
  );
}

function noSingleLoop() {
  const { value, error } = state.name;
  const name = h("code", state.asked);
  const alike = state.loops.filter((loop) => loop.shared === state.asked);
  const card = (...content) => h("div.card", empty(...content));
  if (alike.length) {
    const links = alike.map(({ loop }) => h("span.choice", loopLink(loop), " ", h("code", loop)));
    return card("Several loops have this name", links);
  }
  if (value) return card("No such loop", name, " has had no event, or is no longer kept.");
  return error ? card("The loop could not be opened", error) : h("p.faint", "Loading…");
}

function bar() {
  const [broken, doubtful] = [diagnosed("broken").length, diagnosed("warn").length];
  return h(
    "header.bar",
    h(
      "a.brand",
      { href: address("overview") },
      h("img", { src: "dashboard/icon.svg", alt: "", width: 22, height: 22 }),
      "loopwarden",
    ),
    h(
      "nav",
      { "aria-label": "Pages" },
      tab("overview", "Overview"),
      tab("loops", "Loops"),
      tab("inbox", "Inbox", waiting().length, "escalate"),
      tab("failures", "Failures"),
      tab("spend", "Spend"),
      tab("health", "Health", broken || doubtful, broken ? "stop" : "warn"),
    ),
    h(
      "div.tools",
      h(
        "span.connection",
        { role: "status", "data-connection": state.connection },
        CONNECTIONS[state.connection],
      ),
      mineSwitch(),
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
    { href: address(page), "aria-current": current && "page" },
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
    const seen = state.lastLive ? `This is how things stood at ${clock(state.lastLive)}. ` : "";
    const advice = `${seen}Trying again. If this lasts, run \`loopwarden doctor\`, then \`loopwarden dashboard\`.`;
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

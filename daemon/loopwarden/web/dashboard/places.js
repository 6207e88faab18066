// The page's addresses. They follow "#", so the daemon serves one page and any view can be bookmarked.

import { state, update } from "./state.js";
import { store, stored } from "./storage.js";
import { KINDS, VERDICTS } from "./verdicts.js";

const PAGES = ["loops", "loop", "inbox", "spend", "failures", "health"];
const FILTERS = ["search", "verdict", "kind", "mine", "period"];
export const PERIODS = { "12h": "12 hours", "24h": "24 hours", "7d": "7 days", "30d": "30 days" };
const USUAL_PERIODS = { spend: "7d", failures: "7d" };

/** The period that the address names, or else the page's usual one. */
export const period = () => state.period || (USUAL_PERIODS[state.page] ?? "12h");

/** A page's address, with the present filters except where `changes` has others. */
export function address(page, changes = {}) {
  const filters = Object.fromEntries(FILTERS.map((name) => [name, state[name]]));
  const chosen = Object.entries({ name: "", ...filters, ...changes }).filter(([, value]) => value);
  const query = new URLSearchParams(chosen.map(([name, value]) => [name, value === true ? 1 : value]));
  return `#/${page}${chosen.length ? `?${query}` : ""}`;
}

export const loopAddress = (name) => address("loop", { name });

function place() {
  const [, named, text] = location.hash.match(/^#\/(\w*)\??(.*)/) ?? [];
  const query = new URLSearchParams(text);
  const oneOf = (name, choices) => (Object.hasOwn(choices, query.get(name)) ? query.get(name) : "");
  const asked = (named === "loop" && query.get("name")) || null;
  return {
    page: PAGES.includes(named) && (asked || named !== "loop") ? named : "overview",
    asked,
    search: query.get("search") ?? "",
    verdict: oneOf("verdict", VERDICTS),
    kind: oneOf("kind", KINDS),
    mine: query.get("mine") === "1",
    period: oneOf("period", PERIODS),
  };
}

/** Shows what the address bar says. On Back and Forward, the browser restores the scrolling. */
export function arrive() {
  const here = place();
  const moved = here.page !== state.page || here.asked !== state.asked;
  if (moved && !history.state) scrollTo(0, 0);
  if (!history.state) history.replaceState({ visited: true }, "");
  return update({ ...here, shown: moved ? { loops: state.shown.loops } : state.shown });
}

/** Resolves once the page is drawn. */
export function go(target, { replace = false } = {}) {
  history[replace || target === location.hash ? "replaceState" : "pushState"](null, "", target);
  return arrive();
}

/** Changes some filters. A search is one step for Back, however many letters it has. */
export function narrow(changes) {
  const replace = Boolean(changes.search && state.search);
  update({ shown: {} });
  return go(address(state.page, { name: state.asked, ...changes }), { replace });
}

/** A link that signs in names no page, and may open in another tab, so the place waits in the storage. */
export function keepPlace() {
  if (location.hash) store("place", location.hash);
}

/** The ticket of a link that signs in. It leaves the address bar at once, for the place that was kept. */
export function takeTicket() {
  const ticket = location.hash.match(/^#ticket=(.*)/)?.[1];
  if (ticket === undefined) return ticket;
  const kept = state.loaded ? address(state.page, { name: state.asked }) : stored("place");
  history.replaceState(null, "", location.pathname + (kept ?? ""));
  return ticket;
}

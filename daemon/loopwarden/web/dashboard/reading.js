// Fetches what the stream does not carry, keeps it fresh while it is shown, and tries again when that fails.

import { get } from "./api.js";
import { period } from "./places.js";
import { state, update } from "./state.js";

const SECOND = 1000;
const LONGEST_REST = 5 * SECOND;

const on = (...pages) => pages.includes(state.page);
const whose = () => (state.mine ? { mine: 1 } : {});
const openLoop = () => state.open && { loop: state.open };

/** `state[name]` comes from `v1/name`. Each gives its query, or nothing while it is not shown, and its pace. */
const READS = {
  daemon: { query: () => ({}), every: 10 * SECOND },
  diagnoses: { query: () => ({}), every: 5 * SECOND },
  inbox: { query: whose, every: 5 * SECOND },
  digest: { query: () => on("overview", "loops") && { since: period(), ...whose() }, every: 60 * SECOND },
  spend: { query: () => on("spend") && { since: period(), ...whose() } },
  flaky: { query: () => on("failures") && { since: period() } },
  failures: { query: () => on("failures") && { since: period() } },
  sinks: { query: () => on("health") && {}, every: 5 * SECOND },
  schedules: { query: () => on("health") && {}, every: 5 * SECOND },
  agents: { query: () => on("health") && {}, every: 5 * SECOND },
  name: { query: () => state.loaded && state.asked && !isLoop(state.asked) && { loop: state.asked } },
  history: { query: openLoop },
  report: { query: openLoop },
  answers: { query: openLoop, every: 5 * SECOND },
  heard: { query: openLoop, every: 5 * SECOND },
};

const isLoop = (name) => state.loops.some((loop) => loop.loop === name);
const sleep = (time) => new Promise((wake) => setTimeout(wake, time));

class Reading {
  /** The query that is being kept fresh, and the one that the value in the state answers. */
  #wanted = null;
  #answered = null;
  #turn = 0;
  #wake = () => {};

  constructor(name, { query, every = 30 * SECOND }) {
    Object.assign(this, { name, query, every });
    state[name] = {};
  }

  follow(awake) {
    const query = this.query();
    const text = query ? String(new URLSearchParams(query)) : null;
    if (text !== this.#answered) state[this.name] = {};
    const wanted = awake ? text : null;
    if (wanted === this.#wanted) return;
    this.#wanted = wanted;
    this.#turn += 1;
    if (wanted !== null) this.#keepFresh(wanted, this.#turn);
  }

  refresh() {
    this.#wake();
  }

  async #keepFresh(query, turn) {
    for (let failures = 0; turn === this.#turn;) {
      const woken = new Promise((wake) => (this.#wake = wake));
      const began = performance.now();
      const result = await get(`v1/${this.name}`, query).then(
        (value) => ({ value }),
        (error) => ({ ...state[this.name], error: error.message }),
      );
      if (turn !== this.#turn) return;
      this.#answered = query;
      update({ [this.name]: result });
      failures = result.error ? failures + 1 : 0;
      // However often it is asked for, a slow answer leaves the daemon most of its time for its work.
      await sleep(Math.min(3 * (performance.now() - began), LONGEST_REST));
      await Promise.race([woken, sleep(failures ? Math.min(failures * SECOND, this.every) : this.every)]);
    }
  }
}

const readings = Object.fromEntries(
  Object.entries(READS).map(([name, read]) => [name, new Reading(name, read)]),
);

/** Called before the page is drawn: starts to read what it now shows, and drops what it no longer does. */
export function readWhatIsShown() {
  const awake = !document.hidden && state.connection !== "signed-out";
  readings.name.follow(awake);
  state.open = [state.asked, state.name.value?.loop].find(isLoop) ?? null;
  for (const reading of Object.values(readings)) reading.follow(awake);
}

export const refresh = (...names) => names.forEach((name) => readings[name].refresh());
export const refreshAll = () => refresh(...Object.keys(READS));
export const refreshInbox = () => refresh("inbox");
export const refreshOpenLoop = () =>
  refresh(...Object.keys(READS).filter((name) => READS[name].query === openLoop));

/** The connection is lost, so nothing that was read counts as current until it has been read again. */
export function doubtAll(error) {
  for (const name of Object.keys(READS)) update({ [name]: { ...state[name], error } });
  refreshAll();
}

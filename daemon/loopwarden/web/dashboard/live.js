// Keeps the loops and notices current, and connects again when the stream ends.

import { NoAnswer, events, fetchSessionKey } from "./api.js";
import { toldApart } from "./names.js";
import { doubtAll, refresh, refreshAll, refreshOpenLoop } from "./reading.js";
import { state, update } from "./state.js";
import { byUrgency } from "./verdicts.js";

export const KEPT_NOTICES = 1000;
/** The daemon says something every few seconds, so this much silence is a dead connection. */
const SILENCE = 10_000;
const LONGEST_PAUSE = 2000;

let current = null;

export function disconnect() {
  current?.abort();
  current = null;
  if (state.connection === "live") update({ connection: "connecting" });
}

export async function connect() {
  disconnect();
  const mine = (current = new AbortController());
  let pause = 500;
  while (current === mine) {
    const cause = await follow(mine.signal).catch((error) => error instanceof NoAnswer && error.message);
    if (current !== mine || state.connection === "signed-out") return;
    pause = state.connection === "live" ? 500 : Math.min(2 * pause, LONGEST_PAUSE);
    const trouble = cause || "the daemon does not answer";
    if (state.connection !== "lost") doubtAll(trouble);
    update({ connection: "lost", trouble });
    await new Promise((wake) => setTimeout(wake, pause));
  }
}

async function follow(ended) {
  const attempt = new AbortController();
  const end = () => attempt.abort();
  ended.addEventListener("abort", end);
  let watchdog = setTimeout(end, SILENCE);
  const picture = new Picture();
  try {
    await fetchSessionKey(attempt.signal);
    for await (const [name, value] of events("v1/dashboard/live", attempt.signal)) {
      clearTimeout(watchdog);
      watchdog = setTimeout(end, SILENCE);
      picture[name]?.(value);
    }
  } finally {
    clearTimeout(watchdog);
    ended.removeEventListener("abort", end);
    end();
  }
}

/** What one connection has told, with a method for each event. It is shown only when a round is whole. */
class Picture {
  #loops = new Map();
  #notices = [];
  #changed = new Set();
  #turned = false;
  #grown = false;
  #first = true;

  loops(statuses) {
    for (const status of statuses) {
      const before = this.#loops.get(status.loop);
      this.#grown ||= !before;
      this.#turned ||= turnOf(before) !== turnOf(status);
      this.#loops.set(status.loop, { ...status, active: Date.parse(status.updated) });
      this.#changed.add(status.loop);
    }
  }

  notices(notices) {
    this.#turned = true;
    this.#notices = [...notices.reverse(), ...this.#notices].slice(0, KEPT_NOTICES);
  }

  settled(limits) {
    const moved = this.#first || this.#changed.size > 0;
    const loops = moved ? toldApart([...this.#loops.values()]).sort(byUrgency) : state.loops;
    update({ connection: "live", trouble: "", loaded: true, lastLive: Date.now() });
    update({ loops, notices: this.#notices, limits });
    if (this.#first) refreshAll();
    if (!this.#first && this.#turned) refresh("inbox", "digest");
    if (!this.#first && this.#grown) refresh("name");
    if (!this.#first && this.#changed.has(state.open)) refreshOpenLoop();
    this.#changed.clear();
    this.#first = this.#turned = this.#grown = false;
  }
}

/** Changes when the inbox or the digest may have something new to say of a loop. */
function turnOf(loop) {
  const quiet = !loop || (loop.verdict === "ok" && !loop.receipt && !loop.run);
  return quiet ? "" : [loop.verdict, loop.since, loop.receipt, loop.run?.state].join();
}

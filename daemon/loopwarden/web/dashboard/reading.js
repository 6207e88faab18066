// Fetches what the stream does not carry: the inbox, the health, and the open loop's history and report.

import { get } from "./api.js";
import { state, update } from "./state.js";

const LONGEST_REST = 5000;

/** One run at a time; calls meanwhile make one more, after a rest that leaves the daemon to its work. */
function paced(work) {
  let running = false;
  let again = false;
  return async () => {
    again = true;
    if (running) return;
    running = true;
    while (again) {
      again = false;
      const began = performance.now();
      await work();
      const rest = Math.min(3 * (performance.now() - began), LONGEST_REST);
      if (again) await new Promise((wake) => setTimeout(wake, rest));
    }
    running = false;
  };
}

async function read(name, query = {}) {
  // While the daemon is away, what was last seen stays beside the error.
  const result = await get(`v1/${name}`, query).then(
    (value) => ({ value }),
    (error) => ({ ...state[name], error: error.message }),
  );
  if (!query.loop || query.loop === state.open) update({ [name]: result });
}

export const refreshInbox = paced(() => read("inbox"));

export const refreshHealth = paced(() => {
  const names = state.page === "health" ? ["daemon", "sinks", "schedules", "agents"] : ["daemon"];
  return Promise.all(names.map((name) => read(name)));
});

export const refreshOpenLoop = paced(async () => {
  const loop = state.open;
  if (loop) await Promise.all([read("history", { loop }), read("report", { loop })]);
});

export function refreshAll() {
  refreshInbox();
  refreshHealth();
  refreshOpenLoop();
}

// The episode's edits of each file, against the limits that the `edits` rule holds that file to.

import { h } from "../dom.js";
import { number, plain } from "../format.js";
import { state } from "../state.js";
import { empty, firstOf, section } from "./parts.js";

export function edits(loop) {
  if (loop.kind !== "observed" && loop.kind !== "declared") return null; // only these have a worktree
  const meters = metersOf(loop).sort((a, b) => a.off - b.off || b.count / b.stop - a.count / a.stop);
  const [rows, more] = firstOf("edits", meters, 5);
  const limits = new Set(meters.map(limitsOf));
  const common = limits.size === 1 && [...limits][0];
  return section(
    "Edits by file",
    common,
    h(
      "div.card",
      rows.length
        ? h(
            "ul.edits",
            rows.map((meter) => bar(meter, !common)),
          )
        : empty("No counted edits", "Only retries count, and progress starts the count again."),
      more,
    ),
    loop.verdict === "warn" &&
      meters.some(({ count, stop, off }) => !off && count >= stop) &&
      h("p.faint", "A stop comes only after a warning that the agent had a turn to act on."),
  );
}

/** A file that was last edited under an older release has no meter, and so gets the daemon's own limits. */
function metersOf({ edits: counts, edit_meters: meters }) {
  const { warn_edits: warn, stop_edits: stop } = state.limits;
  const older = Object.entries(counts).map(([path, count]) => [path, { count, warn, stop, off: false }]);
  return [...new Map([...older, ...Object.entries(meters)])].map(([path, meter]) => ({ path, ...meter }));
}

function limitsOf({ warn, stop, any_kind: anyKind, off }) {
  if (off) return "no limit applies";
  const limits = warn < stop ? `warn at ${number(warn)}, stop at ${number(stop)}` : `stop at ${number(stop)}`;
  return anyKind ? `edits of any kind: ${limits}` : limits;
}

function bar(meter, withLimits) {
  const { path, count, warn, stop, off } = meter;
  const scale = Math.max(stop, count);
  return h(
    "li",
    { key: path, "data-tone": off ? "quiet" : count >= stop ? "stop" : count >= warn ? "warn" : "ok" },
    h("code", plain(path)),
    h("span.figure", h("strong", number(count)), !off && ` of ${number(stop)}`),
    !off &&
      h(
        "div.meter",
        {
          role: "meter",
          "aria-label": path,
          "aria-valuenow": count,
          "aria-valuemax": scale,
          "--share": count / scale,
        },
        [warn, stop].filter((limit) => limit < scale).map((limit) => h("i", { "--share": limit / scale })),
      ),
    withLimits && h("span.figure", limitsOf(meter)),
  );
}

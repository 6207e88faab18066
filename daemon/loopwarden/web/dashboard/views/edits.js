// The episode's counted edits of each file, against the limits.

import { h } from "../dom.js";
import { number } from "../format.js";
import { state } from "../state.js";
import { empty, firstOf, section } from "./parts.js";

export function edits(loop) {
  if (loop.kind !== "observed" && loop.kind !== "declared") return null; // only these have a worktree
  const { warn_edits: warn, stop_edits: stop } = state.limits;
  const files = Object.entries(loop.edits).sort((a, b) => b[1] - a[1]);
  const [rows, more] = firstOf("edits", files, 5);
  const scale = Math.max(stop, files[0]?.[1] ?? 0);
  const bar = ([path, count]) =>
    h(
      "li",
      { key: path, "data-tone": count >= stop ? "stop" : count >= warn ? "warn" : "ok" },
      h("code", path),
      h("span.figure", h("strong", number(count)), ` of ${stop}`),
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
    );
  return section(
    "Edits by file",
    `warn at ${warn}, stop at ${stop}`,
    h(
      "div.card",
      rows.length
        ? h("ul.edits", rows.map(bar))
        : empty("No counted edits", "Progress starts the count again."),
      more,
    ),
  );
}

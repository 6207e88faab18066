// A unified diff, line by line.

import { h } from "../dom.js";

const MOST_LINES = 1500;
const KINDS = { "+": "added", "-": "removed", "@": "hunk" };

const linesOf = (text) => (text ? text.replace(/\n$/, "").split("\n") : []);

/** An edit's old and new text, as a diff. */
export function replacement(before, after) {
  return [...linesOf(before).map((line) => `-${line}`), ...linesOf(after).map((line) => `+${line}`)].join(
    "\n",
  );
}

export function diff(text) {
  const rows = rowsOf(linesOf(text));
  const shown = rows.slice(0, MOST_LINES).map(([kind, line]) => h("span", { class: kind }, `${line}\n`));
  const left = rows.length - shown.length;
  return h(
    "pre.diff",
    { tabindex: 0 },
    h("code", shown, left > 0 && h("span.hunk", `… and ${left} more lines`)),
  );
}

/** `[kind, text]` for each line. The lines that name a file become one. */
function rowsOf(lines) {
  // A removed "-- comment" starts in the same way, so all three lines must fit.
  const namesFile = (at) =>
    ["--- ", "+++ ", "@@"].every((start, step) => lines[at + step]?.startsWith(start));
  const isGitHeader = (at) =>
    /^(diff --git|index|(new|deleted) file mode) /.test(lines[at]) &&
    (namesFile(at + 1) || isGitHeader(at + 1));
  return lines.flatMap((line, at) => {
    if (isGitHeader(at) || namesFile(at - 1) || (namesFile(at - 2) && line === "@@")) return [];
    if (!namesFile(at)) return [[KINDS[line[0]], line]];
    const [before, after] = [line.replace(/^--- (a\/)?/, ""), lines[at + 1].replace(/^\+\+\+ (b\/)?/, "")];
    return [["file", after === "/dev/null" ? `${before} (deleted)` : after]];
  });
}

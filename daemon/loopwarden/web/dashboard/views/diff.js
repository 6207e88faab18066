// A unified diff, line by line.

import { h } from "../dom.js";

const MOST_LINES = 1500;
const MARKS = [
  [/^(diff |index |--- (a\/|\/dev)|\+\+\+ (b\/|\/dev))/, "file"],
  [/^@@/, "hunk"],
  [/^\+/, "added"],
  [/^-/, "removed"],
];

const linesOf = (text) => (text ? text.replace(/\n$/, "").split("\n") : []);

/** An edit's old and new text, as a diff. */
export function replacement(before, after) {
  return [...linesOf(before).map((line) => `-${line}`), ...linesOf(after).map((line) => `+${line}`)].join("\n");
}

export function diff(text) {
  const lines = linesOf(text);
  const shown = lines.slice(0, MOST_LINES).map((line) => {
    const kind = MARKS.find(([start]) => start.test(line))?.[1];
    return h("span", { class: kind }, `${line}\n`);
  });
  const left = lines.length - shown.length;
  return h("pre.diff", { tabindex: 0 }, h("code", shown, left > 0 && h("span.hunk", `… and ${left} more lines`)));
}

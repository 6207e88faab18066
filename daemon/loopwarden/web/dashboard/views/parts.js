// The small pieces that every page is made of.

import { h } from "../dom.js";
import { failureLine, moment, number, plain, relative } from "../format.js";
import { loopAddress } from "../places.js";
import { state, update } from "../state.js";

/** Each verdict has a shape of its own, so that colour is never the only sign. */
const SHAPES = {
  escalate: "M8 1.2 14.8 8 8 14.8 1.2 8ZM8 5v3.4M8 10.8v.1",
  stop: "M5.4 1.8h5.2l3.6 3.6v5.2l-3.6 3.6H5.4l-3.6-3.6V5.4ZM5.5 8h5",
  warn: "M8 2.2 14.4 13.4H1.6ZM8 6.8v2.4M8 11.3v.1",
  ok: "M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2ZM8 7a1 1 0 1 0 0 2 1 1 0 0 0 0-2Z",
  ended: "M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2ZM6.2 6.2h3.6v3.6H6.2Z",
  done: "M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2ZM5.5 8.2l1.8 1.7 3.2-3.6",
  failure: "M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2ZM6 6l4 4M10 6l-4 4",
  note: "M2.5 3h11v8H7.5l-3 2.6V11h-2Z",
  theme: "M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2ZM8 2v12M10.2 3v10M12.2 4.5v7",
  keys: "M1.5 4h13v8.5h-13ZM4.5 6.8h.1M8 6.8h.1M11.4 6.8h.1M5.5 9.8h5",
  leave: "M6.5 2.5h-4v11h4M6.5 8h7.5M11 5l3 3-3 3",
};

export function icon(name) {
  const shape = SHAPES[name === "resolved" ? "done" : name] ?? SHAPES.note;
  return h(
    "svg.icon",
    { viewBox: "0 0 16 16", "aria-hidden": "true", "data-tone": name },
    h("path", { d: shape }),
  );
}

export const badge = (tone, text = tone) => h("span.badge", { "data-tone": tone }, text);

export const when = (time, format = relative) =>
  h("time", { datetime: time, title: moment(time) }, format(time));

export const empty = (heading, ...advice) => h("div.empty", h("strong", heading), h("p", ...advice));

export const quoted = (text) => h("pre.quoted", { tabindex: 0 }, plain(text));

/** Failures, one a line, and how many of the `count` are not among them. */
export function failureList(failures, count) {
  const unnamed = count - failures.length;
  return quoted(
    [...failures.map(failureLine), ...(unnamed > 0 ? [`and ${number(unnamed)} more`] : [])].join("\n"),
  );
}

/** loopwarden's own sentences put commands between backticks. */
export const prose = (text) =>
  plain(text)
    .split(/`([^`\n]+)`/)
    .map((part, odd) => (odd % 2 ? h("code", part) : part));

export function section(heading, aside, ...content) {
  return h(
    "section",
    { key: heading, "aria-label": heading },
    h("header", h("h2", heading), aside && h("div.aside", aside)),
    content,
  );
}

/** A list of names and values; those with no value are left out. */
export function facts(rows) {
  const known = Object.entries(rows).filter(([, value]) => value);
  return h(
    "dl.facts",
    known.map(([name, value]) => h("div", { key: name }, h("dt", name), h("dd", value))),
  );
}

/** The address comes from an event, so only the web's own schemes become a link. */
export function outsideLink(url, text) {
  if (!/^https?:\/\//i.test(url ?? "")) return null;
  return h("a.button", { href: url, target: "_blank", rel: "noopener noreferrer" }, text, " ↗");
}

export const loopNamed = (name) => state.loops.find((loop) => loop.loop === name);

export function loopLink(name) {
  const loop = loopNamed(name);
  return loop ? h("a.name", { href: loopAddress(name), title: name }, loop.short) : h("span.name", name);
}

/** The first rows of a long list, and a button for more, or null. */
export function firstOf(name, rows, step) {
  const shown = state.shown[name] ?? step;
  const onclick = () => update({ shown: { ...state.shown, [name]: shown + Math.max(step, 50) } });
  const left = rows.length - shown;
  return [
    rows.slice(0, shown),
    left > 0 ? h("button.more", { key: "more", onclick }, `Show more (${number(left)})`) : null,
  ];
}

/** `view` of something fetched, or why it is not there. A value that could not be renewed says so. */
export function fetched({ value, error }, view) {
  if (value) return [error ? h("p.error", `This may be out of date: ${error}`) : null, view(value)];
  return error ? h("p.error", `Could not be read: ${error}`) : h("p.faint", "Loading…");
}

// Numbers, times and sentences as people read them.

const MINUTE = 60_000;
export const HOUR = 60 * MINUTE;
const CLOCK = new Intl.DateTimeFormat(undefined, { hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
const DAY = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });
const MOMENT = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
const NUMBER = new Intl.NumberFormat(undefined, { maximumFractionDigits: 2 });
const BRIEF = new Intl.NumberFormat(undefined, { notation: "compact", maximumSignificantDigits: 3 });
const MONEY = new Intl.NumberFormat(undefined, { minimumFractionDigits: 2, maximumFractionDigits: 2 });
const UTC_DAY = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", timeZone: "UTC" });
const MOST_DIGITS = 17;

export const number = (value) => NUMBER.format(value);
export const brief = (value) => BRIEF.format(value);
export const counted = (count, one, many = `${one}s`) => `${number(count)} ${count === 1 ? one : many}`;
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const clock = (time) => CLOCK.format(new Date(time));
export const day = (time) => DAY.format(new Date(time));
export const moment = (time) => MOMENT.format(new Date(time));
/** A date such as "2026-03-07", which is the same day in every time zone. */
export const date = (text) => UTC_DAY.format(new Date(text));

/** A measured value. Unless fewer `digits` are asked for, it keeps them all; its whole part always does. */
export function figure(value, digits = MOST_DIGITS) {
  const size = Math.abs(value);
  const extreme = size >= 1e10 || (size > 0 && size < 1e-4);
  const style = extreme
    ? { notation: "scientific" }
    : { maximumFractionDigits: 0, roundingPriority: "morePrecision" };
  return value.toLocaleString(undefined, {
    ...style,
    maximumSignificantDigits: digits,
    signDisplay: "negative",
  });
}

/** Short labels for these values, with enough digits that different values never read alike. */
export function figures(values) {
  const different = new Set(values).size;
  for (let digits = 4; ; digits += 1) {
    const labels = values.map((value) => figure(value, digits));
    if (new Set(labels).size === different || digits === MOST_DIGITS) return labels;
  }
}

/** A cost in the user's own currency. One below a cent does not show as nothing. */
const money = (amount) => (amount > 0 && amount < 0.01 ? figure(amount, 2) : MONEY.format(amount));

/** An unknown cost is never passed off as 0, nor a part of one as the whole. */
export function costOf({ cost, unpriced_tokens: unpriced }) {
  return cost === null ? "unknown" : `${unpriced ? "at least " : ""}${money(cost)}`;
}

export const spent = (spend) => `${counted(spend.tokens, "token")}, cost ${costOf(spend)}`;

/** An older release stored output with its terminal codes, and a path or a name can hold them too. */
export const plain = (text) => text.replace(/\x1b(\[[0-?]*[ -/]*[@-~]?)?/g, "");

/** Past the first thirty failures of a run, the daemon keeps only a hash of the message. */
export const failureLine = ({ id, message }) =>
  message && !/^#[0-9a-f]{6}$/.test(message) ? `${id}  ${message}` : id;

export function span(milliseconds) {
  if (milliseconds < MINUTE) return `${Math.round(milliseconds / 1000)} s`;
  if (milliseconds < HOUR) return `${Math.floor(milliseconds / MINUTE)} min`;
  if (milliseconds < 48 * HOUR) return `${Math.floor(milliseconds / HOUR)} h`;
  return `${Math.floor(milliseconds / (24 * HOUR))} days`;
}

export function relative(time, near = "just now") {
  const age = Date.now() - new Date(time);
  if (Math.abs(age) < MINUTE) return near;
  return age > 0 ? `${span(age)} ago` : `in ${span(-age)}`;
}

export const upcoming = (time) => relative(time, "within a minute");

export const receiptLines = ({ receipt }) =>
  receipt ? receipt.split("\n").map((line) => line.replace(/^loopwarden: /, "")) : [];

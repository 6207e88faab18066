// Numbers, times and sentences as people read them.

const MINUTE = 60_000;
export const HOUR = 60 * MINUTE;
const CLOCK = new Intl.DateTimeFormat(undefined, { hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
const DAY = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });
const MOMENT = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
const NUMBER = new Intl.NumberFormat(undefined, { maximumFractionDigits: 2 });

export const number = (value) => NUMBER.format(value);
export const counted = (count, one, many = `${one}s`) => `${number(count)} ${count === 1 ? one : many}`;
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const clock = (time) => CLOCK.format(new Date(time));
export const day = (time) => DAY.format(new Date(time));
export const moment = (time) => MOMENT.format(new Date(time));

export function span(milliseconds) {
  if (milliseconds < MINUTE) return `${Math.round(milliseconds / 1000)} s`;
  if (milliseconds < HOUR) return `${Math.floor(milliseconds / MINUTE)} min`;
  if (milliseconds < 48 * HOUR) return `${Math.floor(milliseconds / HOUR)} h`;
  return `${Math.floor(milliseconds / (24 * HOUR))} days`;
}

export function relative(time) {
  const age = Date.now() - new Date(time);
  if (Math.abs(age) < MINUTE) return "just now";
  return age > 0 ? `${span(age)} ago` : `in ${span(-age)}`;
}

export const receiptLines = ({ receipt }) =>
  receipt ? receipt.split("\n").map((line) => line.replace(/^loopwarden: /, "")) : [];

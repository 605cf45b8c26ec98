// Numbers, times and text as people read them. What is not known is a dash, never a zero.

const whole = new Intl.NumberFormat("en");
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const UNKNOWN = "–";

export const count = (n) => (n == null ? UNKNOWN : (n < 100_000 ? whole : short).format(n));
export const rate = (n) => (n == null ? UNKNOWN : short.format(Number(Math.abs(n) < 0.1 ? n.toPrecision(2) : n.toFixed(2))));
export const amount = (n) => (Number.isInteger(n) ? count(n) : rate(n));
export const many = (n, thing, show = count) => `${show(n)} ${thing}${n === 1 ? "" : "s"}`;
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export function duration(seconds) {
  if (seconds == null) return UNKNOWN;
  if (seconds === 0) return "0";
  if (seconds < 0.9995) return `${Number((seconds * 1000).toPrecision(seconds < 0.01 ? 2 : 3))} ms`;
  if (seconds < 59.5) return `${Number(seconds.toFixed(seconds < 10 ? 1 : 0))} s`;
  const total = Math.round(seconds);
  const [size, unit, smallSize, smallUnit] =
    total < 3600 ? [60, "m", 1, "s"] : total < 86400 ? [3600, "h", 60, "m"] : [86400, "d", 3600, "h"];
  const rest = Math.floor((total % size) / smallSize);
  return `${Math.floor(total / size)}${unit}${rest ? ` ${rest}${smallUnit}` : ""}`;
}

export const age = (seconds) => (seconds < 1 ? "<1 s" : duration(Math.floor(seconds)));
export const clock = (at) => new Date(at * 1000).toLocaleTimeString([], { hourCycle: "h23" });

/** In the browser's time zone, as in "2025-03-09 14:05:00". */
export function moment(at) {
  const date = new Date(at * 1000);
  return new Date(date - date.getTimezoneOffset() * 60_000).toISOString().slice(0, 19).replace("T", " ");
}

const isDate = (text) => /^\d{4}-\d\d-\d\d/.test(text);

/** A search's time, from what was typed. A date gets its zone, so that a link means the same to everyone. */
export function readTime(text) {
  const date = isDate(text) && new Date(text.length === 10 ? `${text}T00:00` : text.replace(" ", "T"));
  return date && !isNaN(date) ? date.toISOString().replace(".000", "") : text.replace(/ ago$/, "");
}

export function showTime(text) {
  if (isDate(text)) return isNaN(new Date(text)) ? text : moment(new Date(text) / 1000);
  return /^\d/.test(text) ? `${text} ago` : text;
}

/** Writes as escapes the characters that cannot be seen, or that reorder the text around them. */
export const printable = (text) => text.replace(/\p{C}/gu, (each) => `\\u{${each.codePointAt(0).toString(16)}}`);

// Numbers as people read them. What is not known is a dash, never a zero.

const whole = new Intl.NumberFormat("en");
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const UNKNOWN = "–";

export const count = (n) => (n == null ? UNKNOWN : (n < 100_000 ? whole : short).format(n));
export const rate = (n) => (n == null ? UNKNOWN : short.format(Number(n.toFixed(2))));
export const many = (n, thing) => `${count(n)} ${thing}${n === 1 ? "" : "s"}`;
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

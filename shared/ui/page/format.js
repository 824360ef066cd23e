// Numbers and times as people read them, in the browser's time zone.
/** @import { Hardware } from "./page" */

const WHOLE = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });
const CENTS = new Intl.NumberFormat("en-US", { style: "currency", currency: "USD" });
const MOMENT = new Intl.DateTimeFormat(undefined, {
  month: "short",
  day: "numeric",
  hour: "2-digit",
  minute: "2-digit",
  second: "2-digit",
  hourCycle: "h23",
});

/** @param {number} number @param {boolean} [isLowerBound] */
export function count(number, isLowerBound) {
  return WHOLE.format(number) + (isLowerBound ? "+" : "");
}

/** @param {number} amount */
export function dollars(amount) {
  return amount > 0 && amount < 0.01 ? `$${amount.toFixed(4)}` : CENTS.format(amount);
}

/** In its two largest units. @param {number} seconds */
export function duration(seconds) {
  const whole = Math.max(0, Math.floor(seconds));
  if (whole < 60) return `${whole}s`;
  if (whole < 3600) return `${Math.floor(whole / 60)}m ${whole % 60}s`;
  if (whole < 86400) return `${Math.floor(whole / 3600)}h ${Math.floor(whole / 60) % 60}m`;
  return `${Math.floor(whole / 86400)}d ${Math.floor(whole / 3600) % 24}h`;
}

/** @param {string | null} time */
export function moment(time) {
  return time ? MOMENT.format(new Date(time)) : "";
}

/** @param {number} millis @param {boolean} withDay */
export function clock(millis, withDay) {
  const weekday = withDay ? "short" : undefined;
  return new Date(millis).toLocaleTimeString(undefined, {
    weekday,
    hour: "2-digit",
    minute: "2-digit",
    hourCycle: "h23",
  });
}

/** @param {Hardware} machine */
export function hardware({ instance_type, cpus, memory_gib, gpus, gpu, price_per_hour }) {
  const parts = [
    instance_type,
    gpus && `${gpus} × ${gpu ?? "GPU"}`,
    cpus && `${cpus} CPUs`,
    memory_gib && `${count(memory_gib)} GiB`,
    price_per_hour && `${dollars(price_per_hour)}/h`,
  ];
  return parts.filter(Boolean).join(" · ");
}

/** A name as the last argument of a command, so that a shell and the CLI read it back as it is. @param {string} name */
export function argument(name) {
  const word = /^[\w.:/@+,-]+$/.test(name) ? name : `'${name.replaceAll("'", "'\\''")}'`;
  return name.startsWith("-") ? `-- ${word}` : word;
}

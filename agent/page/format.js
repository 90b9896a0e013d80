// Numbers and times for people to read.

/** @import {Measure, Sides, View} from "./api.js" */

/** @type {Record<Measure["unit"], [size: number, suffix: string][]>} */
const SCALES = {
  nanoseconds: [[3600e9, " h"], [60e9, " min"], [1e9, " s"], [1e6, " ms"], [1e3, " µs"], [1, " ns"]],
  bytes: [[2 ** 40, " TiB"], [2 ** 30, " GiB"], [2 ** 20, " MiB"], [2 ** 10, " KiB"], [1, " B"]],
  count: [[1e12, "T"], [1e9, "G"], [1e6, "M"], [1e3, "k"], [1, ""]],
};

/**
 * @param {number} value
 * @param {Measure["unit"]} unit
 */
export function amount(value, unit) {
  const [size, suffix] = SCALES[unit].find(([size]) => value >= size) ?? [1, ""];
  const scaled = value / size;
  return (size === 1 || scaled >= 100 ? Math.round(scaled) : scaled.toPrecision(3)) + suffix;
}

/**
 * Says 0% and 100% only where they are exact.
 * @param {number} part
 * @param {number} whole
 */
export function share(part, whole) {
  if (whole <= 0) return "–";
  if (part <= 0) return "0%";
  if (part >= whole) return "100%";
  const percent = (100 * part) / whole;
  return percent < 0.05 ? "<0.1%" : `${Math.min(percent, 99.9).toFixed(1)}%`;
}

/**
 * A weight in a form that does not depend on its range's length.
 * @param {number} weight
 * @param {number} seconds
 * @param {Measure} event
 */
export function rate(weight, seconds, event) {
  if (event.level) return amount(weight, event.unit);
  const each = seconds > 0 ? weight / seconds : 0;
  if (event.unit === "nanoseconds") {
    const average = each > 0 && each < 5e6 ? "<0.01" : (each / 1e9).toFixed(each < 1e10 ? 2 : 0);
    return `${average} ${event.name === "cpu" ? "cores" : "threads"}`;
  }
  return `${each > 0 && each < 10 ? each.toPrecision(2) : amount(each, event.unit)}/s`;
}

/**
 * The baseline's weight, had it been as long as the range.
 * @param {Sides} weight
 * @param {View} view
 */
export function scaledBaseline(weight, { event, range, baseline }) {
  if (event.level || !baseline?.seconds || !range.seconds) return weight.baseline;
  return (weight.baseline * range.seconds) / baseline.seconds;
}

/**
 * @param {number} before
 * @param {number} after
 */
export function growth(before, after) {
  if (before === after) return "0%";
  if (before === 0) return "new";
  if (after === 0) return "gone";
  const percent = Math.abs((100 * (after - before)) / before);
  return `${after > before ? "+" : "−"}${percent.toFixed(percent < 10 ? 1 : 0)}%`;
}

/** @param {number} milliseconds */
export function clock(milliseconds) {
  return new Date(milliseconds).toLocaleTimeString(undefined, { hourCycle: "h23" });
}

/** @param {number} seconds */
export function length(seconds) {
  const whole = Math.round(seconds);
  if (whole < 60) return `${seconds < 10 ? seconds.toFixed(1) : whole} s`;
  return `${Math.floor(whole / 60)} min${whole % 60 ? ` ${whole % 60} s` : ""}`;
}

/**
 * @param {number} count
 * @param {string} noun
 */
export function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

/** @param {string} clause */
export function sentence(clause) {
  return `${clause.charAt(0).toUpperCase()}${clause.slice(1)}.`;
}

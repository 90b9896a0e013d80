// The view's state, which lives in the address alone.

/** @import {Span} from "./api.js" */

export const FILTERS = /** @type {const} */ (["process", "thread", "label", "span", "function"]);
/** The parameters that say which samples, and which of their frames. */
const SUBJECT = /** @type {const} */ (["event", "service", "frames", ...FILTERS]);
/** The parameters that the daemon reads. */
const CHOICE = /** @type {const} */ ([...SUBJECT, "last", "from", "to", "base_from", "base_to"]);

/**
 * @typedef {typeof CHOICE[number] | "search" | "zoom" | "sort" | "order"} Key
 * @typedef {Partial<Record<Key, string | number>>} Changes An empty string removes a key.
 */

/** @type {() => void} */
let changed = () => {};
/** What made the newest step of the browser's history, while that may go on. */
let gesture = "";

/** @param {() => void} listener */
export function onChange(listener) {
  changed = listener;
  addEventListener("popstate", () => {
    gesture = "";
    listener();
  });
}

/** @param {Key} key */
export function get(key) {
  return new URLSearchParams(location.search).get(key) ?? "";
}

/**
 * This page's address after the changes.
 * @param {Changes} changes
 */
export function address(changes) {
  const parameters = new URLSearchParams(location.search);
  for (const [key, value] of Object.entries(changes)) {
    if (value === "") parameters.delete(key);
    else parameters.set(key, String(value));
  }
  return `${parameters}` ? `?${parameters}` : location.pathname;
}

/**
 * A step that the Back button undoes. Changes that follow one another with the same `kind`, as the
 * letters of a search do, are one step.
 * @param {Changes} changes
 */
export function go(changes, kind = "") {
  if (address(changes) !== address({})) {
    if (kind && kind === gesture) history.replaceState(null, "", address(changes));
    else history.pushState(null, "", address(changes));
    gesture = kind;
  }
  changed();
}

/** Makes the next change a step of its own. */
export function endGesture() {
  gesture = "";
}

/** @param {readonly Key[]} keys */
function query(keys) {
  return new URLSearchParams(keys.filter(get).map((key) => [key, get(key)]));
}

/** The query for the daemon. */
export function choice() {
  return `${query(CHOICE)}`;
}

/**
 * The query for the same samples at a fixed time.
 * @param {Span} span
 */
export function choiceAt({ from, to }) {
  return `${new URLSearchParams([...query(SUBJECT), ["from", `${from}`], ["to", `${to}`]])}`;
}

export function isComparing() {
  return get("base_from") !== "";
}

export function isLive() {
  return !get("from");
}

/**
 * @param {Span} span
 * @returns {Changes}
 */
export function range({ from, to }) {
  return { from, to, last: "" };
}

/**
 * @param {Span | null} span
 * @returns {Changes}
 */
export function baseline(span) {
  return { base_from: span?.from ?? "", base_to: span?.to ?? "" };
}

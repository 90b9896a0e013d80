// The view's state, which lives in the address alone.

/** @import {Span} from "./api.js" */

/** The parameters that the daemon reads. */
const CHOICE = /** @type {const} */ (["event", "service", "last", "from", "to", "base_from", "base_to"]);

/**
 * @typedef {typeof CHOICE[number] | "search" | "zoom" | "sort"} Key
 * @typedef {Partial<Record<Key, string | number>>} Changes An empty string removes a key.
 */

/** @type {() => void} */
let changed = () => {};

/** @param {() => void} listener */
export function onChange(listener) {
  changed = listener;
  addEventListener("popstate", listener);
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
 * A change that the Back button undoes.
 * @param {Changes} changes
 */
export function go(changes) {
  if (address(changes) !== address({})) history.pushState(null, "", address(changes));
  changed();
}

/**
 * A change that is one of many, such as a key's.
 * @param {Changes} changes
 */
export function adjust(changes) {
  history.replaceState(null, "", address(changes));
  changed();
}

/** The query for the daemon. */
export function choice() {
  return new URLSearchParams(CHOICE.filter(get).map((key) => [key, get(key)])).toString();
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

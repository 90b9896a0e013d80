// The daemon's data routes.

/**
 * @typedef {{from: number, to: number}} Span Milliseconds since 1970.
 * @typedef {{range: number, baseline: number}} Sides
 * @typedef {{name: string, title: string, unit: "count" | "nanoseconds" | "bytes", level: boolean, charges_callers: boolean}} Measure
 * @typedef {Span & {all: number, chosen: number}} Slot
 * @typedef {Span & {seconds: number, weight: number}} Extent All zero if the history has none of it.
 * @typedef {{samples: number, named: number, whole: number}} Tally
 * @typedef {Tally & {name: string, processes: string[], weight: number, baseline: number}} Service
 * @typedef {{is_whole: boolean, why: string}} Gap What the history lacks of a range.
 * @typedef {"service" | "process" | "user" | "kernel" | "unnamed" | "marker"} Kind
 * @typedef {{name: string, file: string | null, kind: Kind, self: Sides, total: Sides, noise: [self: number, total: number]}} Label
 * @typedef {{path: string, innermost: number, anywhere: number}} BareFile
 * @typedef {Tally & {truncations: Record<string, number>, files: BareFile[], omitted_files: number, hints: string[]}} Quality
 * @typedef {{time: number, service: string, headline: string, stack: string[], holders: string[]}} Death
 *
 * @typedef {object} View
 * @property {number} started
 * @property {string[]} events
 * @property {Measure} event
 * @property {boolean} shortened
 * @property {Slot[]} slots
 * @property {Service[]} services
 * @property {number} omitted_services
 * @property {string[] | null} nearest_services
 * @property {Record<"process" | "thread" | "label" | "span", string[]>} suggestions
 * @property {Extent} range
 * @property {Gap | null} range_gap
 * @property {Extent | null} baseline
 * @property {Gap | null} baseline_gap
 * @property {number | null} without_stack
 * @property {Label[]} labels
 * @property {{caller: number | null, label: number, weight: Sides}[]} frames
 * @property {number} omitted_frames
 * @property {Quality} quality
 * @property {Death[]} deaths
 */

const PATIENCE_MS = 30_000;
const GONE = 410;

export class TokenNeeded extends Error {
  constructor() {
    super("Cairn needs its token. Enter it as the password of any user.");
  }
}

/**
 * `fetch` refuses an address with a password in it, which a relative one would inherit.
 * @param {string} path
 */
function absolute(path) {
  return new URL(path, location.origin + location.pathname);
}

/**
 * Fails with a message for the user.
 * @param {string} route
 * @param {string} query
 */
async function get(route, query) {
  const options = { signal: AbortSignal.timeout(PATIENCE_MS), headers: { "x-cairn-no-prompt": "1" } };
  const response = await fetch(absolute(`page/${route}?${query}`), options).catch(() => {
    throw new Error("Cairn does not answer. It may have stopped, or a tunnel to it may have closed.");
  });
  if (response.status === 401) throw new TokenNeeded();
  // A view of a range that is gone still has the timeline, on which to choose another.
  if (response.ok || (response.status === GONE && route === "view.json")) return response;
  throw new Error(`Cairn refused: ${(await response.text()).trim() || response.status}.`);
}

/**
 * @param {string} query
 * @returns {Promise<View>}
 */
export async function fetchView(query) {
  return (await get("view.json", query)).json();
}

/**
 * The file, and the time that it covers.
 * @param {string} query
 */
export async function fetchProfile(query) {
  const response = await get("profile.pb.gz", query);
  const missing = response.headers.get("x-cairn-missing");
  if (missing) throw new Error(`Nothing was saved, since ${missing}.`);
  const time = (/** @type {string} */ end) => Number(response.headers.get(`x-cairn-${end}`));
  return { file: await response.blob(), from: time("from"), to: time("to") };
}

/** Has the browser ask for the token, and waits for as long as the user takes. */
export async function promptForToken() {
  await fetch(absolute("page/icon.svg")).catch(() => {});
}

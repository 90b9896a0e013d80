// The daemon's data routes.

/**
 * @typedef {{from: number, to: number}} Span Milliseconds since 1970.
 * @typedef {{range: number, baseline: number}} Sides
 * @typedef {{name: string, title: string, unit: "count" | "nanoseconds" | "bytes", level: boolean}} Measure
 * @typedef {Span & {all: number, chosen: number}} Slot
 * @typedef {Span & {seconds: number, weight: number}} Extent All zero if the history has none of it.
 * @typedef {{samples: number, named: number, whole: number}} Tally
 * @typedef {Tally & {name: string, weight: number}} Service
 * @typedef {"service" | "process" | "user" | "kernel" | "unnamed" | "marker"} Kind
 * @typedef {{name: string, file: string | null, kind: Kind, self: Sides, total: Sides}} Label
 * @typedef {{path: string, innermost: number, anywhere: number}} BareFile
 * @typedef {Tally & {truncations: Record<string, number>, files: BareFile[], omitted_files: number, hints: string[]}} Quality
 *
 * @typedef {object} View
 * @property {string[]} events
 * @property {Measure} event
 * @property {boolean} shortened
 * @property {Slot[]} slots
 * @property {Service[]} services
 * @property {number} omitted_services
 * @property {Extent} range
 * @property {Extent | null} baseline
 * @property {Label[]} labels
 * @property {{caller: number | null, label: number, weight: Sides}[]} frames
 * @property {number} omitted_frames
 * @property {Quality} quality
 */

const PATIENCE_MS = 30_000;

/**
 * Fails with a message for the user.
 * @param {string} route
 * @param {string} query
 */
async function get(route, query) {
  // `fetch` refuses an address with a password in it, which a relative one would inherit.
  const url = new URL(`page/${route}?${query}`, location.origin + location.pathname);
  const response = await fetch(url, { signal: AbortSignal.timeout(PATIENCE_MS) }).catch(() => {
    throw new Error("Cairn does not answer. It may have stopped, or a tunnel to it may have closed.");
  });
  if (response.status === 401) throw new Error("The token is not accepted. Reload the page to enter it.");
  if (!response.ok) throw new Error(`Cairn refused: ${(await response.text()).trim() || response.status}.`);
  return response;
}

/**
 * @param {string} query
 * @returns {Promise<View>}
 */
export async function fetchView(query) {
  return (await get("view.json", query)).json();
}

/** @param {string} query */
export async function fetchProfile(query) {
  return (await get("profile.pb.gz", query)).blob();
}

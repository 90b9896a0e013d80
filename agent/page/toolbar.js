// The event, the period, the comparison and the downloads.

/** @import {Extent, View} from "./api.js" */
/** @import {Changes} from "./state.js" */
import { fetchProfile } from "./api.js";
import { find, make, part } from "./dom.js";
import * as state from "./state.js";

const events = find("event", HTMLSelectElement);
const period = find("period", HTMLSelectElement);
const compare = find("compare", HTMLButtonElement);

/**
 * @param {View} view
 * @param {(error: unknown) => void} fail
 */
export function draw(view, fail) {
  part("toolbar").hidden = false;
  if (Array.from(events.options, (option) => option.value).join() !== view.events.join()) {
    events.replaceChildren(...view.events.map((name) => new Option(name)));
  }
  events.value = view.event.name;
  events.onchange = () => state.go({ event: events.value, zoom: "" });

  const chosen = state.isLive() ? state.get("last") : "fixed";
  period.value = chosen;
  if (period.value !== chosen) period.add(new Option(`Last ${chosen} s`, chosen, false, true));
  period.onchange = () => {
    if (period.value !== "fixed") state.go({ last: period.value, from: "", to: "" });
    else state.go(view.range.seconds > 0 ? state.range(view.range) : {});
  };

  const comparison = view.baseline ? state.baseline(null) : firstComparison(view);
  compare.setAttribute("aria-pressed", `${view.baseline !== null}`);
  compare.disabled = comparison === null;
  compare.onclick = () => comparison && state.go(comparison);

  for (const [id, extent] of Object.entries({ download: view.range, "download-baseline": view.baseline })) {
    const button = find(id, HTMLButtonElement);
    button.hidden = extent === null;
    button.disabled = !extent?.seconds;
    button.onclick = () => extent && download(view.event.name, extent).catch(fail);
  }
}

/**
 * The range against as long a time before it or, if the history has none, against its own first half.
 * @param {View} view
 * @returns {Changes | null}
 */
function firstComparison({ slots, range }) {
  const start = slots[0]?.from ?? 0;
  const length = range.to - range.from;
  if (range.seconds > 0 && range.from > start) {
    const before = { from: Math.max(start, range.from - length), to: range.from };
    return { ...state.range(range), ...state.baseline(before) };
  }
  const distance = (/** @type {number} */ time) => Math.abs(time - range.from - length / 2);
  const inner = slots.filter((slot) => slot.from > range.from && slot.to <= range.to).map((slot) => slot.from);
  const [middle] = inner.sort((a, b) => distance(a) - distance(b));
  if (middle === undefined) return null;
  return { ...state.range({ from: middle, to: range.to }), ...state.baseline({ from: range.from, to: middle }) };
}

/**
 * Saves what is on show, even if a live range has since moved on.
 * @param {string} event
 * @param {Extent} extent
 */
async function download(event, { from, to }) {
  const service = state.get("service");
  const profile = await fetchProfile(`${new URLSearchParams({ event, service, from: `${from}`, to: `${to}` })}`);
  const time = new Date(from).toISOString().replace(/[-:]|\.\d+/g, "");
  const name = [service || "all", event, time].join("-").replace(/[^\w-]+/g, "_");
  const href = URL.createObjectURL(profile);
  make("a", { href, download: `${name}.pb.gz` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

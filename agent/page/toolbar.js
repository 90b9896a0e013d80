// The event, the period, the comparison and the downloads.

/** @import {Extent, View} from "./api.js" */
/** @import {Changes} from "./state.js" */
import { fetchProfile } from "./api.js";
import { find, make, part, say } from "./dom.js";
import { clock } from "./format.js";
import * as notices from "./notices.js";
import * as state from "./state.js";

/** The files whose frames the page charges to their caller, for pprof. */
const BELOW_CALLER = String.raw`^\[|/(libc[.-]|libpthread|ld-linux|ld-musl)`;

const events = find("event", HTMLSelectElement);
const period = find("period", HTMLSelectElement);
const compare = find("compare", HTMLButtonElement);

/**
 * @param {View} view
 * @param {() => void} reload
 */
export function draw(view, reload) {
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

  const comparison = state.isComparing() ? state.baseline(null) : firstComparison(view);
  compare.setAttribute("aria-pressed", `${state.isComparing()}`);
  compare.disabled = comparison === null;
  compare.onclick = () => comparison && state.go(comparison);

  for (const [id, extent] of Object.entries({ download: view.range, "download-baseline": view.baseline })) {
    const button = find(id, HTMLButtonElement);
    button.hidden = extent === null;
    button.disabled = !extent?.seconds;
    button.onclick = async () => {
      if (!extent) return;
      const notice = await download(view.event.name, extent).catch((error) => `${error.message}`);
      notices.download(notice);
      if (notice) reload();
    };
  }
  const svg = find("svg", HTMLAnchorElement);
  svg.hidden = !view.range.seconds;
  svg.href = `flamegraph.svg?${state.choiceAt(view.range)}`;
  part("self-hint").hidden = !view.event.charges_callers;
  say("self-command", `go tool pprof -top -hide='${BELOW_CALLER}' FILE`);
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
 * Saves what is on show, even if a live range has since moved on. Returns a notice if the file differs.
 * @param {string} event
 * @param {Extent} extent
 */
async function download(event, { from, to }) {
  const service = state.get("service");
  const saved = await fetchProfile(state.choiceAt({ from, to }));
  const time = new Date(from).toISOString().replace(/[-:]|\.\d+/g, "");
  const name = [service || "all", event, time].join("-").replace(/[^\w-]+/g, "_");
  const href = URL.createObjectURL(saved.file);
  make("a", { href, download: `${name}.pb.gz` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
  if (saved.from === from && saved.to === to) return "";
  return `The file covers ${clock(saved.from)} to ${clock(saved.to)}, the nearest that the history tells apart now.`;
}

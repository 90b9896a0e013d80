// Says what is old, missing or wrong about what the page shows.

/** @import {Gap, View} from "./api.js" */
/** @import {Holding} from "./holder.js" */
import { TokenNeeded } from "./api.js";
import { part, say } from "./dom.js";
import { amount, clock, sentence } from "./format.js";
import * as state from "./state.js";

/** How long a notice about a download stays, at least. */
const NOTICE_MS = 8_000;

/** @type {{text: string, time: number} | null} */
let ofDownload = null;

/** @param {string} text Empty for a download that went well. */
export function download(text) {
  ofDownload = text ? { text, time: Date.now() } : null;
}

/** @param {Holding} holding */
export function describe({ shown, failure, isPaused, isOverdue, restart }) {
  const isCurrent = shown?.choice === state.choice();
  const since = shown ? `The figures on show are from ${clock(shown.time)}` : "";
  const age = shown && ` ${since}${isCurrent ? "" : ", and for an earlier selection"}.`;
  const slow = isOverdue && !isPaused && "Cairn is slow to answer.";
  const trouble = failure?.message ?? slow;
  say("error-text", trouble ? trouble + (age ?? "") : "");
  part("error").hidden = !trouble;
  part("token").hidden = !(failure instanceof TokenNeeded);
  part("retry").hidden = failure instanceof TokenNeeded;
  part("loading").hidden = shown !== null || failure !== null;
  document.body.classList.toggle("stale", Boolean(trouble));
  document.body.ariaBusy = `${!isCurrent && !failure}`;

  say("age", isPaused ? `Paused while you point or select. ${since}.` : shown ? `Updated ${clock(shown.time)}` : "");
  part("resume").hidden = !isPaused;
  part("restart").hidden = restart === null;
  say("restart-text", restart ? `Cairn restarted at ${clock(restart)}. Its history begins there.` : "");

  // A newer view says what there is to save now. If the daemon was away, that it is back says enough.
  if (ofDownload && (failure || (shown && shown.time > ofDownload.time + NOTICE_MS))) ofDownload = null;
  say("download-notice", ofDownload?.text ?? "");
  part("download-notice").hidden = ofDownload === null;
}

/** @param {View} view */
export function draw({ range_gap, baseline_gap, shortened, without_stack, event }) {
  const why = (/** @type {Gap} */ gap) => gap.why.replace("this range", "the baseline");
  const gaps = [
    range_gap?.is_whole === false && sentence(range_gap.why),
    baseline_gap && `${baseline_gap.is_whole ? "Nothing is compared. " : ""}${sentence(why(baseline_gap))}`,
    shortened && !range_gap && "Older samples were shed to stay within limits.history_memory.",
  ];
  say("gaps", gaps.filter(Boolean).join(" "));
  const rest = without_stack === null ? "" : amount(without_stack, event.unit);
  const whence = "it was mapped before Cairn started, by exec, or by a parent";
  say("without-stack", rest && `These processes now have another ${rest} mapped that has no stack: ${whence}.`);
}

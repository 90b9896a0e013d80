// Describes one frame, beside the pointer or the keyboard's cursor.

/** @import {View} from "./api.js" */
/** @import {Frame} from "./tree.js" */
import { make, part } from "./dom.js";
import { amount, growth, scaledBaseline, share } from "./format.js";

const GAP = 12;
const tooltip = part("tooltip");

/**
 * @param {Frame} frame
 * @param {View} view
 * @param {number} x
 * @param {number} y
 */
export function show({ name, label, weight }, view, x, y) {
  /** @type {(part: number, whole: number) => string} */
  const cost = (part, whole) => `${amount(part, view.event.unit)} (${share(part, whole)})`;
  const lines = [cost(weight.range, view.range.weight)];
  if (view.baseline) {
    const before = scaledBaseline(weight, view);
    const all = scaledBaseline({ range: 0, baseline: view.baseline.weight }, view);
    lines[0] = `Range: ${lines[0]}`;
    lines.push(`Baseline: ${cost(before, all)}`, `Change: ${growth(before, weight.range)}`);
  }
  const place = label?.kind === "service" || label?.kind === "process" ? label.kind : label?.file;
  tooltip.replaceChildren(
    make("strong", {}, name),
    make("span", { class: "note" }, place ?? ""),
    ...lines.map((line) => make("span", {}, line)),
  );
  tooltip.hidden = false;
  const { width, height } = tooltip.getBoundingClientRect();
  const fitsBelow = y + GAP + height < innerHeight;
  tooltip.style.left = `${Math.max(0, Math.min(x + GAP, document.body.clientWidth - width - 8))}px`;
  tooltip.style.top = `${Math.max(0, fitsBelow ? y + GAP : y - height - 2 * GAP)}px`;
}

export function hide() {
  tooltip.hidden = true;
}

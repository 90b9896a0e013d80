// The flame graph, with its zoom, its search and its keys.

/** @import {View} from "./api.js" */
/** @import {Frame} from "./tree.js" */
/** @typedef {import("./vendor/flamegraph.js").Cell<Frame>} Cell */
import * as colours from "./colours.js";
import { find, make, part, say } from "./dom.js";
import { counted, scaledBaseline, share } from "./format.js";
import * as state from "./state.js";
import * as tooltip from "./tooltip.js";
import { link, matcher, matchingWeight } from "./tree.js";
import { flamegraph, select } from "./vendor/flamegraph.js";

const box = part("flame");
const search = find("search", HTMLInputElement);
const reset = find("reset-zoom", HTMLButtonElement);

/** @type {{view: View, root: Cell} | null} */
let shown = null;
/** The key of the frame that the keyboard is on. */
let cursor = 0;
/** The chart reports the zooms that it is told to make as if they were clicks. */
let isDrawing = false;
/** The zoom that was last scrolled to. */
let scrolledTo = "";
/** Whose tooltip is on show. */
let pointer = /** @type {"mouse" | "keyboard" | null} */ (null);

/** @type {import("./vendor/flamegraph.js").Chart<Frame>} */
const chart = flamegraph();
chart.inverted(true).cellHeight(19).minFrameSize(1.5).resetHeightOnZoom(true).transitionDuration(0);
chart.onClick((cell) => isDrawing || zoom(cell));
chart.tooltip(
  Object.assign(() => {}, {
    /** @type {(event: MouseEvent, cell: Cell) => void} */
    show(event, cell) {
      pointer = "mouse";
      if (shown) tooltip.show(cell.data, shown.view, event.clientX, event.clientY);
    },
    hide: hideTooltip,
  }),
);

/** @param {Element} element */
function cellOf(element) {
  return /** @type {Cell} */ (select(element).datum());
}

/** @param {Cell} cell */
function zoom(cell) {
  cursor = cell.data.key;
  state.go({ zoom: cell.parent ? cell.data.key.toString(36) : "" });
}

/** @param {View} view */
export function draw(view) {
  const wanted = state.get("search").trim();
  const matches = matcher(wanted);
  if (search.value !== state.get("search")) search.value = state.get("search");
  drawLegend(view);
  say("omitted", view.omitted_frames ? `${counted(view.omitted_frames, "narrow frame")} left out.` : "");
  box.hidden = part("keys").hidden = view.frames.length === 0;
  if (box.hidden) {
    [shown, reset.disabled] = [null, true];
    hideTooltip();
    say("matches", "");
    return;
  }

  chart.width(Math.max(1, box.clientWidth)).setColorMapper(({ data: { name, label, weight } }) => {
    const colour = view.baseline
      ? colours.ofChange(scaledBaseline(weight, view), weight.range)
      : colours.ofKind(label?.kind, name);
    if (!wanted) return colour;
    return matches(label) ? colours.ofMatch() : colours.dimmed(colour);
  });
  if (shown?.view !== view) {
    chart(select(box).datum(link(view)));
    shown = { view, root: cellOf(box) };
  }
  const key = parseInt(state.get("zoom"), 36);
  const zoomed = shown.root.descendants().find((cell) => cell.data.key === key) ?? shown.root;
  for (const cell of zoomed.ancestors()) cell.data.hide = false;
  isDrawing = true;
  chart.zoomTo(zoomed);
  isDrawing = false;
  reset.disabled = zoomed === shown.root;
  if (scrolledTo !== state.get("zoom")) {
    scrolledTo = state.get("zoom");
    if (zoomed.parent) cursor = zoomed.data.key;
    const top = drawn().get(zoomed)?.getBoundingClientRect().top ?? 0;
    box.scrollTop += top - box.getBoundingClientRect().top - box.clientHeight / 4;
  }
  markCursor();
  if (pointer === "keyboard") describeCursor();
  say("matches", wanted && describeMatches(view, matchingWeight(shown.root.data, matches)));
}

/**
 * @param {View} view
 * @param {import("./api.js").Sides} found
 */
function describeMatches(view, found) {
  if (found.range + found.baseline === 0) return "No frame matches";
  const before = view.baseline ? `, ${share(found.baseline, view.baseline.weight)} in the baseline` : "";
  return `${view.omitted_frames ? "At least " : ""}${share(found.range, view.range.weight)} matches${before}`;
}

/** @param {View} view */
function drawLegend(view) {
  const entries = view.baseline
    ? { Less: colours.ofChange(1, 0), Same: colours.ofChange(1, 1), More: colours.ofChange(0, 1) }
    : {
        User: colours.ofKind("user", ""),
        Kernel: colours.ofKind("kernel", ""),
        "No symbol": colours.ofKind("unnamed", ""),
        Remark: colours.ofKind("marker", ""),
      };
  const items = Object.entries(entries).map(([text, colour]) => {
    const swatch = make("span");
    swatch.style.background = colour;
    return make("li", {}, swatch, text);
  });
  part("legend").replaceChildren(...items);
}

/** The frames that are wide enough to be drawn. */
function drawn() {
  return new Map(Array.from(box.querySelectorAll("g"), (element) => [cellOf(element), element]));
}

/** Returns the cursor's cell and element. A cursor whose frame has gone is on the root. */
function markCursor() {
  const all = [...drawn()];
  const marked = all.find(([cell]) => cell.data.key === cursor) ?? all.find(([cell]) => !cell.parent);
  box.querySelector("[data-cursor]")?.removeAttribute("data-cursor");
  marked?.[1].setAttribute("data-cursor", "");
  return marked;
}

function describeCursor() {
  const [cell, element] = markCursor() ?? [];
  if (!cell || !element || !shown) return;
  const { left, bottom } = element.getBoundingClientRect();
  pointer = "keyboard";
  tooltip.show(cell.data, shown.view, left, bottom - 8);
}

function hideTooltip() {
  pointer = null;
  tooltip.hide();
}

/**
 * @param {Cell} cell
 * @param {string} key
 * @returns {Cell | null | undefined} Undefined for a key that moves nothing.
 */
function neighbour(cell, key) {
  const visible = drawn();
  const below = (/** @type {Cell} */ cell) => cell.children?.filter((child) => visible.has(child)) ?? [];
  if (key === "ArrowUp") return cell.parent;
  if (key === "ArrowDown") return below(cell).sort((a, b) => b.data.value - a.data.value)[0] ?? null;
  if (key !== "ArrowLeft" && key !== "ArrowRight") return undefined;
  let row = cell.ancestors().slice(-1);
  while (row.length > 0 && !row.includes(cell)) row = row.flatMap(below);
  return row[row.indexOf(cell) + (key === "ArrowLeft" ? -1 : 1)] ?? null;
}

box.addEventListener("keydown", (event) => {
  const [cell] = markCursor() ?? [];
  if (!cell || !shown || event.altKey || event.ctrlKey || event.metaKey) return;
  if (event.key === "Enter" || event.key === " ") zoom(cell);
  else if (event.key === "Escape") state.go({ zoom: "" });
  else {
    const next = neighbour(cell, event.key);
    if (next === undefined) return;
    cursor = (next ?? cell).data.key;
    markCursor()?.[1].scrollIntoView({ block: "nearest" });
    describeCursor();
  }
  event.preventDefault();
});
box.addEventListener("blur", hideTooltip);
box.addEventListener("pointerleave", () => pointer === "mouse" && hideTooltip());
addEventListener("wheel", hideTooltip, { passive: true });
reset.addEventListener("click", () => {
  state.go({ zoom: "" });
  box.focus({ preventScroll: true });
});
search.addEventListener("input", () => state.go({ search: search.value }, "search"));
search.addEventListener("blur", state.endGesture);
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target instanceof HTMLInputElement) return;
  event.preventDefault();
  search.select();
  search.focus();
});
addEventListener("resize", () => shown && draw(shown.view));
colours.darkness.addEventListener("change", () => shown && draw(shown.view));

/** Whether a new graph would move under the mouse. The keyboard's cursor moves with its frame. */
export function isInUse() {
  return pointer === "mouse";
}

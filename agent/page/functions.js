// The table of top functions.

/** @import {Label, Sides, View} from "./api.js" */
import { make, part, refill, say } from "./dom.js";
import { amount, growth, scaledBaseline, share } from "./format.js";
import * as state from "./state.js";
import { matcher } from "./tree.js";

const ROWS = 50;

/** @param {View} view */
export function draw(view) {
  const figure = state.get("sort") === "total" ? "total" : "self";
  const direction = view.baseline && state.get("order") === "ascending" ? -1 : 1;
  /** @param {Sides} weight */
  const change = (weight) => weight.range - scaledBaseline(weight, view);
  /** What really grew comes first, then what is within the noise, and then what really shrank. */
  const trend = (/** @type {Label} */ label) => (isNoise(label, figure, view) ? 0 : Math.sign(change(label[figure])));
  /** @type {(a: Label, b: Label) => number} */
  const compare = (a, b) => trend(b) - trend(a) || change(b[figure]) - change(a[figure]) || change(b.total) - change(a.total);
  const matching = view.labels.filter(matcher(state.get("search")));
  const functions = matching.filter(({ kind }) => kind !== "service" && kind !== "process");
  functions.sort((a, b) => direction * compare(a, b));
  // Where not all fit, the real changes stay, in both directions, and then the heaviest.
  const isReal = (/** @type {Label} */ label) => view.baseline !== null && trend(label) !== 0;
  const weight = (/** @type {Label} */ label) => Math.max(label[figure].range, scaledBaseline(label[figure], view));
  const others = functions.filter((label) => !isReal(label)).sort((a, b) => weight(b) - weight(a));
  const listed = new Set([...functions.filter(isReal), ...others].slice(0, ROWS));

  /** @type {(title: string, sort: string) => Node} */
  const sorter = (title, sort) => {
    const isChosen = (sort || "self") === figure;
    const button = make("button", { type: "button", class: "plain", "data-key": `by ${sort}` }, title);
    const order = view.baseline && isChosen && direction === 1 ? "ascending" : "";
    button.addEventListener("click", () => state.go({ sort, order }));
    const sorting = direction === 1 ? "descending" : "ascending";
    return make("th", { scope: "col", ...(isChosen && { "aria-sort": sorting }) }, button);
  };
  const suffix = view.baseline ? " change" : "";
  const titles = [make("th", { scope: "col" }, "Function"), sorter(`Self${suffix}`, ""), sorter(`Total${suffix}`, "total")];
  const rows = functions.filter((label) => listed.has(label)).map((label) => {
    return make("tr", {}, name(label), cell(label, "self", view), cell(label, "total", view));
  });
  refill(part("functions"), [make("thead", {}, make("tr", {}, ...titles)), make("tbody", {}, ...rows)]);
  const notes = [
    functions.length > ROWS && `Only ${ROWS} are shown. Search to find others.`,
    view.baseline && "~ marks a change within sampling noise. Click a heading again for what shrank.",
  ];
  const none = matching[0] ? `The search matches a whole ${matching[0].kind}. Clear it to see functions.` : "No function matches the search.";
  say("functions-note", functions.length === 0 ? none : notes.filter(Boolean).join(" "));
}

/**
 * @param {Label} label
 * @param {"self" | "total"} figure
 * @param {View} view
 */
function isNoise(label, figure, view) {
  const change = label[figure].range - scaledBaseline(label[figure], view);
  return view.baseline !== null && Math.abs(change) <= label.noise[figure === "self" ? 0 : 1];
}

/** @param {Label} label */
function name({ name, file, kind }) {
  const attributes = { type: "button", class: "plain clip", title: name, "data-key": `${name}\n${file}` };
  const place = make("span", { class: "file" }, kind === "unnamed" ? "" : (file ?? ""));
  const button = make("button", attributes, make("span", {}, name), place);
  button.addEventListener("click", () => state.go({ search: state.get("search") === name ? "" : name }));
  return make("td", {}, button);
}

/**
 * @param {Label} label
 * @param {"self" | "total"} figure
 * @param {View} view
 */
function cell(label, figure, view) {
  const [weight, mark] = [label[figure], isNoise(label, figure, view) ? "~" : ""];
  const before = scaledBaseline(weight, view);
  const size = amount(Math.abs(weight.range - before), view.event.unit);
  const [sign, colour] = weight.range > before ? ["+", "more"] : ["−", "less"];
  const differs = view.baseline && weight.range !== before;
  const relative = view.baseline ? growth(before, weight.range) : share(weight.range, view.range.weight);
  return make(
    "td",
    differs ? { class: mark ? "quiet" : colour } : {},
    make("span", { class: "amount" }, differs ? mark + sign + size : size),
    make("span", { class: "share" }, relative),
  );
}

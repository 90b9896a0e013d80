// The table of top functions.

/** @import {Label, Sides, View} from "./api.js" */
import { make, part, refill, say } from "./dom.js";
import { amount, growth, scaledBaseline, share } from "./format.js";
import * as state from "./state.js";
import { matcher } from "./tree.js";

const ROWS = 50;

/** @param {View} view */
export function draw(view) {
  const order = state.get("sort") === "total" ? "total" : "self";
  /** @param {Sides} weight */
  const rank = (weight) => Math.abs(weight.range - scaledBaseline(weight, view));
  const functions = view.labels
    .filter(({ kind }) => kind !== "service" && kind !== "process")
    .filter(matcher(state.get("search")))
    .sort((a, b) => rank(b[order]) - rank(a[order]) || rank(b.total) - rank(a.total));
  const suffix = view.baseline ? " change" : "";
  const head = make(
    "tr",
    {},
    make("th", { scope: "col" }, "Function"),
    sorter(`Self${suffix}`, "", order === "self"),
    sorter(`Total${suffix}`, "total", order === "total"),
  );
  const rows = functions.slice(0, ROWS).map((label) => {
    return make("tr", {}, name(label), cell(label.self, view), cell(label.total, view));
  });
  refill(part("functions"), [make("thead", {}, head), make("tbody", {}, ...rows)]);
  const more = functions.length > ROWS ? `The first ${ROWS} are shown. Search to find others.` : "";
  say("functions-note", functions.length === 0 ? "No function matches the search." : more);
}

/**
 * @param {string} title
 * @param {string} sort
 * @param {boolean} isChosen
 */
function sorter(title, sort, isChosen) {
  const button = make("button", { type: "button", class: "plain", "data-key": `by ${sort}` }, title);
  button.addEventListener("click", () => state.go({ sort }));
  return make("th", { scope: "col", ...(isChosen && { "aria-sort": "descending" }) }, button);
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
 * @param {Sides} weight
 * @param {View} view
 */
function cell(weight, view) {
  const before = scaledBaseline(weight, view);
  const size = amount(Math.abs(weight.range - before), view.event.unit);
  const [sign, colour] = weight.range > before ? ["+", "more"] : ["−", "less"];
  const differs = view.baseline && weight.range !== before;
  const relative = view.baseline ? growth(before, weight.range) : share(weight.range, view.range.weight);
  return make(
    "td",
    differs ? { class: colour } : {},
    make("span", { class: "amount" }, differs ? sign + size : size),
    make("span", { class: "share" }, relative),
  );
}

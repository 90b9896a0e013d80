// How far the chosen service's stacks can be trusted.

/** @import {Quality, Tally} from "./api.js" */
import { bar, make, part, say } from "./dom.js";
import { counted, share } from "./format.js";

/** A share below this is pointed out. */
const GOOD = 0.9;

/**
 * What is wrong with a service's stacks, or nothing.
 * @param {Tally} tally
 */
export function flaws({ samples, named, whole }) {
  const low = Object.entries({ named, whole }).filter(([, count]) => count < GOOD * samples);
  return low.map(([name, count]) => `${share(count, samples)} ${name}`).join(", ");
}

/** @param {Quality} quality */
export function draw(quality) {
  const { samples, named, whole, truncations } = quality;
  const reasons = Object.entries(truncations)
    .sort(([, a], [, b]) => b - a)
    .map(([reason, count]) => `${reason} ${share(count, samples)}`);
  const cut = reasons.length ? ` Cut short: ${reasons.join(", ")}.` : "";
  say("hints", quality.hints.join(" "));
  say("samples", counted(samples, "sample"));
  if (samples === 0) {
    const why = "The stacks on show were sampled outside this range. Widen it to see their quality.";
    part("quality").replaceChildren(make("p", { class: "note" }, why));
    return;
  }
  part("quality").replaceChildren(
    gauge("Named", named, samples, "The innermost function has a symbol."),
    gauge("Whole", whole, samples, `The stack reaches its root.${cut}`),
    make("h3", {}, "Files that lack symbols"),
    ...files(quality),
  );
}

/**
 * @param {string} title
 * @param {number} count
 * @param {number} samples
 * @param {string} meaning
 */
function gauge(title, count, samples, meaning) {
  return make(
    "div",
    { id: title.toLowerCase(), class: count < GOOD * samples ? "gauge low" : "gauge" },
    make("h3", {}, title),
    make("strong", {}, share(count, samples)),
    bar(count, samples),
    make("p", { class: "note" }, meaning),
  );
}

/** @param {Quality} quality */
function files({ files, omitted_files, samples }) {
  if (files.length === 0) return [make("p", { class: "note" }, "None in these samples.")];
  const head = ["File", "Self", "Total"].map((title) => make("th", { scope: "col" }, title));
  const rows = files.map(({ path, innermost, anywhere }) => {
    const texts = [path, share(innermost, samples), share(anywhere, samples)];
    return make("tr", {}, ...texts.map((text) => make("td", {}, text)));
  });
  const more = omitted_files ? `And ${counted(omitted_files, "other file")}. ` : "";
  return [
    make("table", { id: "files" }, make("thead", {}, make("tr", {}, ...head)), make("tbody", {}, ...rows)),
    make("p", { class: "note" }, `${more}To name their frames, install their debug files or set symbols.debuginfod.`),
  ];
}

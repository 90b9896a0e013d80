// The filters, and the choice of frames.

/** @import {View} from "./api.js" */
import { find, make, part } from "./dom.js";
import * as state from "./state.js";

const frames = find("frames", HTMLSelectElement);

for (const key of state.FILTERS) {
  const input = find(`filter-${key}`, HTMLInputElement);
  input.addEventListener("change", () => input.reportValidity() && state.go({ [key]: input.value.trim(), zoom: "" }));
  // Emptying a field with its button or with Escape is no "change" in every browser.
  input.addEventListener("input", () => input.value || state.go({ [key]: "" }));
}
frames.addEventListener("change", () => state.go({ frames: frames.value, zoom: "" }));

export function isSet() {
  return state.FILTERS.some(state.get);
}

/** @param {View} view */
export function draw({ suggestions }) {
  frames.value = state.get("frames");
  for (const key of state.FILTERS) {
    const input = find(`filter-${key}`, HTMLInputElement);
    // What the user is typing outlasts a refresh.
    if (input.dataset.shown !== state.get(key)) input.value = input.dataset.shown = state.get(key);
    if (key === "function") continue;
    input.hidden = suggestions[key].length === 0 && !state.get(key);
    part(`${key}-values`).replaceChildren(...suggestions[key].map((value) => make("option", { value })));
  }
}

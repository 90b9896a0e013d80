// The latest crashes and OOM kills.

/** @import {Death} from "./api.js" */
import { make, part } from "./dom.js";
import { clock } from "./format.js";

let drawn = "";

/**
 * Those that are open stay so.
 * @param {Death[]} all
 * @param {string} service Empty for all.
 */
export function draw(all, service) {
  const deaths = all.filter((death) => !service || death.service === service);
  part("deaths-panel").hidden = deaths.length === 0;
  if (drawn === JSON.stringify(deaths)) return;
  drawn = JSON.stringify(deaths);
  const open = [...part("deaths").querySelectorAll("[open]")].map((it) => it.getAttribute("data-key"));
  const entries = deaths.map(({ time, service, headline, stack, holders }) => {
    const key = `${time} ${headline}`;
    const summary = make("summary", {}, make("span", { class: "quiet" }, clock(time)), make("strong", {}, service), headline);
    const held = holders.length ? [make("p", { class: "note" }, `It had ${holders.join(", ")}.`)] : [];
    const entry = make("details", { "data-key": key }, summary, make("pre", {}, stack.join("\n")), ...held);
    entry.open = open.includes(key);
    return entry;
  });
  part("deaths").replaceChildren(...entries);
}

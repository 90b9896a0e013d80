// Puts the page together, and draws each view.

/** @import {View} from "./api.js" */
import { promptForToken } from "./api.js";
import * as deaths from "./deaths.js";
import { part, say } from "./dom.js";
import * as filters from "./filters.js";
import * as flame from "./flame.js";
import { amount, growth, rate, scaledBaseline, sentence } from "./format.js";
import * as functions from "./functions.js";
import { hold } from "./holder.js";
import * as notices from "./notices.js";
import * as quality from "./quality.js";
import * as services from "./services.js";
import * as state from "./state.js";
import { Timeline } from "./timeline.js";
import * as toolbar from "./toolbar.js";

const HEAP_ADVICE =
  "Annotate a pod with cairn/heap, have a rule set __heap__, or ask for debug/pprof/heap?service=NAME.";

const range = new Timeline(part("range"), "Range", state.range);
const baseline = new Timeline(part("baseline"), "Baseline", state.baseline);

/** @param {View} view */
function draw(view) {
  const subject = state.get("service") || "All services";
  const isEmpty = view.frames.length === 0;
  document.title = `${subject} · ${view.event.name} · Cairn`;
  say("subject", subject);
  say("summary", isEmpty ? "" : summary(view));
  part("view").hidden = false;
  part("range").hidden = view.slots.length === 0;
  part("baseline").hidden = view.slots.length === 0 || !state.isComparing();
  part("details").hidden = isEmpty;
  part("empty").hidden = !isEmpty;
  const [title, advice] = whyEmpty(view);
  say("empty-title", title);
  say("empty-advice", advice);

  notices.draw(view);
  toolbar.draw(view, holder.reload);
  filters.draw(view);
  services.draw(view);
  range.draw(view, view.range);
  baseline.draw(view, view.baseline ?? { from: Number(state.get("base_from")), to: Number(state.get("base_to")) });
  deaths.draw(view.deaths, state.get("service"));
  functions.draw(view);
  quality.draw(view.quality);
  flame.draw(view);
}

/** @param {View} view */
function summary(view) {
  const { event, range, baseline } = view;
  const average = event.level ? " at the range's end" : `, or ${rate(range.weight, range.seconds, event)}`;
  const total = `${event.title}: ${amount(range.weight, event.unit)}${average}`;
  if (!baseline) return total;
  const before = scaledBaseline({ range: 0, baseline: baseline.weight }, view);
  return `${total} (${growth(before, range.weight)} on the baseline)`;
}

/**
 * @param {View} view
 * @returns {[title: string, advice: string]}
 */
function whyEmpty({ slots, range_gap, services, nearest_services, event }) {
  if (range_gap?.is_whole) return [sentence(range_gap.why), "Choose another range."];
  if (slots.every((slot) => slot.all === 0)) {
    if (event.name === "heap") return ["No heap is followed", HEAP_ADVICE];
    return ["No samples yet", `Cairn is starting, or has seen no ${event.name} events. The page keeps looking.`];
  }
  if (nearest_services) {
    return ["No service has this name", `The nearest are: ${nearest_services.join(", ")}.`];
  }
  if (filters.isSet()) return ["No sample passes the filters", "Clear one, or choose a longer range."];
  if (state.get("service") && services.length > 0) {
    return ["Nothing from this service in this range", "Choose another service or a longer range."];
  }
  return ["Nothing in this range", "Choose a longer range."];
}

const holder = hold({
  draw,
  describe: notices.describe,
  isInUse: () => flame.isInUse() || range.isDragged || baseline.isDragged || isTextSelected(),
});

function isTextSelected() {
  return getSelection()?.isCollapsed === false;
}

part("retry").addEventListener("click", holder.reload);
part("token").addEventListener("click", () => promptForToken().then(holder.reload));
part("resume").addEventListener("click", holder.resume);
part("dismiss").addEventListener("click", holder.dismissRestart);

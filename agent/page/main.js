// Keeps the page in step with its address, and with the daemon.

/** @import {View} from "./api.js" */
import { fetchView } from "./api.js";
import { part, say } from "./dom.js";
import * as flame from "./flame.js";
import { amount, growth, rate, scaledBaseline } from "./format.js";
import * as functions from "./functions.js";
import * as quality from "./quality.js";
import * as services from "./services.js";
import * as state from "./state.js";
import { Timeline } from "./timeline.js";
import * as toolbar from "./toolbar.js";

const REFRESH_MS = 10_000;
/** While there is nothing to show, or the daemon does not answer. */
const RETRY_MS = 2_000;

const range = new Timeline(part("range"), "Range", state.range);
const baseline = new Timeline(part("baseline"), "Baseline", state.baseline);

/** @type {{choice: string, view: View} | null} */
let shown = null;
let isLoading = false;
let timer = 0;

/** One request is under way at a time. Changes that are made meanwhile share the next. */
async function load() {
  if (isLoading) return;
  isLoading = true;
  clearTimeout(timer);
  const choice = state.choice();
  const outcome = await fetchView(choice).catch((error) => new Error(error.message));
  isLoading = false;
  if (choice !== state.choice()) return load();

  document.body.ariaBusy = "false";
  part("loading").hidden = part("error").hidden = true;
  document.body.classList.toggle("stale", outcome instanceof Error);
  if (outcome instanceof Error) {
    fail(outcome);
    timer = setTimeout(refresh, RETRY_MS);
    return;
  }
  shown = { choice, view: outcome };
  draw(outcome);
  if (state.isLive()) timer = setTimeout(refresh, outcome.frames.length ? REFRESH_MS : RETRY_MS);
}

function refresh() {
  const isInUse = flame.isInUse() || range.isDragged || baseline.isDragged || !getSelection()?.isCollapsed;
  if (document.hidden || isInUse) timer = setTimeout(refresh, RETRY_MS);
  else load();
}

function follow() {
  if (shown?.choice === state.choice() && part("error").hidden) return draw(shown.view);
  document.body.ariaBusy = "true";
  load();
}

/** @param {unknown} error */
function fail(error) {
  say("error-text", error instanceof Error ? error.message : `${error}`);
  part("error").hidden = false;
}

/** @param {View} view */
function draw(view) {
  const subject = state.get("service") || "All services";
  const isEmpty = view.frames.length === 0;
  document.title = `${subject} · ${view.event.name} · Cairn`;
  say("subject", subject);
  say("summary", isEmpty ? "" : summary(view));
  part("view").hidden = false;
  part("shortened").hidden = !view.shortened;
  part("range").hidden = view.slots.length === 0;
  part("baseline").hidden = view.slots.length === 0 || !view.baseline;
  part("details").hidden = isEmpty;
  part("empty").hidden = !isEmpty;
  const [title, advice] = whyEmpty(view);
  say("empty-title", title);
  say("empty-advice", advice);

  toolbar.draw(view, fail);
  services.draw(view);
  range.draw(view, view.range);
  if (view.baseline) baseline.draw(view, view.baseline);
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
  if (!baseline.seconds || !range.seconds) return `${total}. One side of the comparison is not in the history.`;
  const before = scaledBaseline({ range: 0, baseline: baseline.weight }, view);
  return `${total} (${growth(before, range.weight)} on the baseline)`;
}

/**
 * @param {View} view
 * @returns {[title: string, advice: string]}
 */
function whyEmpty({ slots, range, services, event }) {
  if (!state.isLive() && range.seconds === 0) {
    return ["This range is not in the history", "Cairn keeps up to 15 minutes, while it runs. Choose another range."];
  }
  if (slots.every((slot) => slot.all === 0)) {
    return ["No samples yet", `Cairn is starting, or has seen no ${event.name} events. The page keeps looking.`];
  }
  if (state.get("service") && services.length > 0) {
    return ["Nothing from this service in this range", "Choose another service or a longer range."];
  }
  return ["Nothing in this range", "Choose a longer range."];
}

part("retry").addEventListener("click", follow);
state.onChange(follow);
follow();

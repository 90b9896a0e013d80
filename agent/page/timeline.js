// The history as a chart, on which a range is chosen by dragging or with the keys.

/** @import {Slot, Span, View} from "./api.js" */
/** @import {Changes} from "./state.js" */
import { make } from "./dom.js";
import { clock, length, rate } from "./format.js";
import * as state from "./state.js";

const SVG = "http://www.w3.org/2000/svg";

/** @type {Record<string, number>} How many slots each key moves a handle. */
const STEPS = { ArrowLeft: -1, ArrowRight: 1, PageDown: -10, PageUp: 10, Home: -Infinity, End: Infinity };

/** Positions are the edges between slots: edge `n` is where slot `n` starts. */
export class Timeline {
  /** @type {number[]} The time of each edge. */
  #edges = [];
  /** @type {[first: number, last: number]} */
  #chosen = [0, 0];
  /** @type {number | null} The edge that stays put during a drag. */
  #anchor = null;

  #title;
  #changes;
  #caption = make("span");
  #peak = make("span", { class: "quiet" });
  #axis = make("div", { class: "axis quiet" });
  #all = document.createElementNS(SVG, "path");
  #own = document.createElementNS(SVG, "path");
  #before = make("div", { class: "shade" });
  #after = make("div", { class: "shade" });
  #plot = make("div", { class: "plot" });
  #handles;

  /**
   * @param {HTMLElement} parent
   * @param {string} title
   * @param {(span: Span) => Changes} changes
   */
  constructor(parent, title, changes) {
    this.#title = title;
    this.#changes = changes;
    this.#handles = ["start", "end"].map((name, side) => {
      const handle = make("div", { class: "handle", role: "slider", tabindex: "0", "aria-label": `${title} ${name}` });
      handle.addEventListener("keydown", (event) => this.#step(event, side));
      return handle;
    });
    const chart = document.createElementNS(SVG, "svg");
    chart.setAttribute("viewBox", "0 -1.1 1 1.1");
    chart.setAttribute("preserveAspectRatio", "none");
    this.#all.classList.add("all");
    this.#own.classList.add("chosen");
    chart.append(this.#all, this.#own);
    this.#plot.append(chart, this.#before, this.#after, ...this.#handles);
    parent.append(make("div", { class: "caption note" }, this.#caption, this.#peak), this.#plot, this.#axis);

    this.#plot.addEventListener("pointerdown", (event) => this.#press(event));
    this.#plot.addEventListener("pointermove", (event) => this.#drag(event));
    this.#plot.addEventListener("pointerup", () => this.isDragged && state.go(this.#release()));
    this.#plot.addEventListener("pointercancel", () => {
      this.#release();
      state.go({});
    });
  }

  get isDragged() {
    return this.#anchor !== null;
  }

  /**
   * @param {View} view
   * @param {Span} extent
   */
  draw({ slots, event }, extent) {
    if (this.isDragged) return;
    this.#edges = [...slots.map((slot) => slot.from), ...slots.slice(-1).map((slot) => slot.to)];
    /** @type {(slot: Slot, weight: number) => number} */
    const height = (slot, weight) => (event.level ? weight : (1000 * weight) / Math.max(1, slot.to - slot.from));
    // A slot that has only just begun has too few samples to set the scale.
    const settled = slots.filter((slot, place) => place === 0 || slot.to - slot.from > 500);
    const peak = Math.max(0, ...settled.map((slot) => height(slot, slot.chosen)));
    const top = Math.min(4 * peak || Infinity, Math.max(1, ...settled.map((slot) => height(slot, slot.all))));
    /** @param {"all" | "chosen"} series */
    const outline = (series) => {
      const steps = slots.map((slot, place) => `V${-height(slot, slot[series]) / top}H${this.#x(place + 1)}`);
      return `M0 0${steps.join("")}V0Z`;
    };
    this.#all.setAttribute("d", outline("all"));
    this.#own.setAttribute("d", outline("chosen"));
    this.#peak.textContent = `peak ${rate(peak, 1, event)}`;
    const ticks = slots.length ? [0, 0.5, 1].map((x) => this.#timeAt(x)) : [];
    const labels = ticks.map((time) => make("time", { datetime: new Date(time).toISOString() }, clock(time)));
    this.#axis.replaceChildren(...labels);
    this.#choose(this.#nearest(extent.from), this.#nearest(extent.to));
  }

  /** @param {number} edge */
  #time(edge) {
    return this.#edges[edge] ?? 0;
  }

  /** @param {number} x From 0 to 1. */
  #timeAt(x) {
    return this.#time(0) + x * (this.#time(this.#edges.length - 1) - this.#time(0));
  }

  /** @param {number} edge */
  #x(edge) {
    return (this.#time(edge) - this.#timeAt(0)) / Math.max(1, this.#timeAt(1) - this.#timeAt(0));
  }

  /** @param {number} time */
  #nearest(time) {
    const distances = this.#edges.map((edge) => Math.abs(edge - time));
    return Math.max(0, distances.indexOf(Math.min(...distances)));
  }

  /**
   * @param {number} first
   * @param {number} last
   */
  #choose(first, last) {
    this.#chosen = [first, last];
    Object.assign(this.#before.style, { left: "0", width: `${100 * this.#x(first)}%` });
    Object.assign(this.#after.style, { left: `${100 * this.#x(last)}%`, right: "0" });
    this.#handles.forEach((handle, side) => {
      const edge = side === 0 ? first : last;
      handle.style.left = `${100 * this.#x(edge)}%`;
      handle.setAttribute("aria-valuemax", `${this.#edges.length - 1}`);
      handle.setAttribute("aria-valuenow", `${edge}`);
      handle.setAttribute("aria-valuetext", clock(this.#time(edge)));
    });
    const [from, to] = [this.#time(first), this.#time(last)];
    const span = first < last ? `${clock(from)} to ${clock(to)} (${length((to - from) / 1000)})` : "not in the history";
    this.#caption.textContent = `${this.#title}: ${span}`;
  }

  /** @param {PointerEvent} event */
  #timeUnder(event) {
    const { left, width } = this.#plot.getBoundingClientRect();
    return this.#timeAt((event.clientX - left) / width);
  }

  /** @param {PointerEvent} event */
  #press(event) {
    if (event.button !== 0 || this.#edges.length < 2) return;
    const side = this.#handles.findIndex((handle) => handle === event.target);
    this.#anchor = this.#chosen[1 - side] ?? this.#nearest(this.#timeUnder(event));
    this.#plot.setPointerCapture(event.pointerId);
    this.#drag(event);
  }

  /** @param {PointerEvent} event */
  #drag(event) {
    const anchor = this.#anchor;
    if (anchor === null) return;
    const time = this.#timeUnder(event);
    let edge = this.#nearest(time);
    if (edge === anchor) {
      edge += anchor === 0 || (time > this.#time(anchor) && anchor < this.#edges.length - 1) ? 1 : -1;
    }
    this.#choose(Math.min(anchor, edge), Math.max(anchor, edge));
  }

  #release() {
    this.#anchor = null;
    return this.#changes({ from: this.#time(this.#chosen[0]), to: this.#time(this.#chosen[1]) });
  }

  /**
   * @param {KeyboardEvent} event
   * @param {number} side
   */
  #step(event, side) {
    const step = STEPS[event.key];
    if (step === undefined || event.altKey || this.#edges.length < 2) return;
    event.preventDefault();
    const end = this.#edges.length - 1;
    let [first, last] = this.#chosen;
    if (side === 0) first = Math.max(0, Math.min(first + step, last - 1));
    else last = Math.min(end, last + step);
    this.#choose(first, Math.max(last, first + 1));
    // A key that is held down makes one step.
    if (!event.repeat) state.endGesture();
    state.go(this.#release(), "handle");
  }
}

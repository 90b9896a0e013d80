// Links a view's frames into the tree that the flame graph draws.

/** @import {Label, Sides, View} from "./api.js" */
import { scaledBaseline } from "./format.js";

/**
 * @typedef {object} Frame
 * @property {string} name
 * @property {number} value Its width. In a comparison both sides add to it, so what has gone still shows.
 * @property {Frame[]} children
 * @property {Label | null} label None for the root.
 * @property {Sides} weight
 * @property {number} key A hash of its path, which is the same in every view.
 */

/**
 * FNV-1a.
 * @param {string} text
 */
export function hash(text, start = 0x811c9dc5) {
  let state = start;
  for (let place = 0; place < text.length; place++) {
    state = Math.imul(state ^ text.charCodeAt(place), 0x01000193);
  }
  return state >>> 0;
}

/** @param {View} view */
export function link(view) {
  /** @type {(label: Label | null, weight: Sides, key: number) => Frame} */
  const frame = (label, weight, key) => {
    const value = weight.range + scaledBaseline(weight, view);
    return { name: label?.name ?? "all", value, children: [], label, weight, key };
  };
  const root = frame(null, { range: view.range.weight, baseline: view.baseline?.weight ?? 0 }, hash(""));
  /** @type {Frame[]} */
  const frames = [];
  for (const { caller, label: place, weight } of view.frames) {
    const parent = (caller === null ? null : frames[caller]) ?? root;
    const label = view.labels[place] ?? null;
    const child = frame(label, weight, hash(`${label?.name}\n${label?.file}\n`, parent.key));
    parent.children.push(child);
    frames.push(child);
  }
  // In the order of their names, frames keep their places from one view to the next.
  for (const { children } of [root, ...frames]) {
    children.sort((a, b) => Number(a.name > b.name) - Number(a.name < b.name));
  }
  return root;
}

/**
 * @param {string} search
 * @returns {(label: Label | null) => boolean}
 */
export function matcher(search) {
  const wanted = search.trim().toLowerCase();
  return (label) => label !== null && label.name.toLowerCase().includes(wanted);
}

/**
 * The weight of the stacks that have a matching frame.
 * @param {Frame} root
 * @param {(label: Label | null) => boolean} matches
 */
export function matchingWeight(root, matches) {
  const weight = { range: 0, baseline: 0 };
  const pending = [root];
  for (const frame of pending) {
    if (matches(frame.label)) {
      weight.range += frame.weight.range;
      weight.baseline += frame.weight.baseline;
    } else {
      pending.push(...frame.children);
    }
  }
  return weight;
}

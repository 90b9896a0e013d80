// The colours of frames. The page's text colour is legible on each.

/** @import {Kind} from "./api.js" */
import { hash } from "./tree.js";

export const darkness = matchMedia("(prefers-color-scheme: dark)");

/**
 * @param {number} hue
 * @param {number} saturation In percent, for the light theme.
 * @param {number} strength From 0, which is close to the background, to 1.
 */
function tone(hue, saturation, strength) {
  return darkness.matches
    ? `hsl(${hue} ${0.68 * saturation}% ${21 + 17 * strength}%)`
    : `hsl(${hue} ${saturation}% ${90 - 24 * strength}%)`;
}

/**
 * @param {Kind | undefined} kind
 * @param {string} name
 */
export function ofKind(kind, name) {
  const bits = hash(name);
  const [shift, depth] = [(bits % 101) / 100, ((bits >>> 8) % 101) / 100];
  if (kind === "user") return tone(14 + 28 * shift, 92, 0.55 + 0.4 * depth);
  if (kind === "kernel") return tone(172 + 24 * shift, 48, 0.45 + 0.4 * depth);
  if (kind === "unnamed") return tone(35, 10, 0.4 + 0.3 * depth);
  if (kind === "marker") return tone(262, 50, 0.4);
  return tone(215, 22, 0.35);
}

/**
 * @param {number} before
 * @param {number} after
 */
export function ofChange(before, after) {
  const change = Math.abs(after - before) / Math.max(before, after, 1);
  return tone(after > before ? 2 : 212, 88 * Math.min(1, 2.5 * change), 0.2 + 0.75 * change);
}

export function ofMatch() {
  return tone(292, 85, 0.85);
}

/**
 * For what a search passes over.
 * @param {string} colour
 */
export function dimmed(colour) {
  return colour.replace(")", " / 35%)");
}

// What the page holds, how old that is, and whether the daemon still answers. Only this asks for views.

/** @import {View} from "./api.js" */
import { fetchView } from "./api.js";
import * as state from "./state.js";

const REFRESH_MS = 10_000;
/** While there is nothing to show, or the daemon does not answer. */
const RETRY_MS = 2_000;
/** A view is old once a refresh is this overdue. */
const OVERDUE_MS = 5_000;
const TICK_MS = 250;

/**
 * @typedef {{choice: string, view: View, time: number}} Answer `time` is the browser's.
 *
 * @typedef {object} Holding
 * @property {Answer | null} shown
 * @property {Error | null} failure Of the last request.
 * @property {boolean} isPaused Whether a newer answer waits for the user to let go of the one on show.
 * @property {boolean} isOverdue
 * @property {number | null} restart When the daemon last restarted, if that was since the page opened.
 */

/**
 * @param {object} page
 * @param {(view: View) => void} page.draw
 * @param {(holding: Holding) => void} page.describe Is called often.
 * @param {() => boolean} page.isInUse Whether a new view would move under the user's hand.
 */
export function hold({ draw, describe, isInUse }) {
  /** @type {Answer | null} */
  let shown = null;
  /** @type {Answer | null} */
  let newest = null;
  /** @type {Error | null} */
  let failure = null;
  /** @type {number | null} */
  let restart = null;
  let [isLoading, due] = [false, 0];

  /** One request is under way at a time. Changes that are made meanwhile share the next. */
  async function load() {
    if (isLoading) return;
    isLoading = true;
    const choice = state.choice();
    try {
      const view = await fetchView(choice);
      if (newest?.view.started && view.started !== newest.view.started) restart = view.started || Date.now();
      [newest, failure] = [{ choice, view, time: Date.now() }, null];
    } catch (error) {
      failure = error instanceof Error ? error : new Error(`${error}`);
    }
    const isEmpty = newest?.view.frames.length === 0 && state.isLive();
    [isLoading, due] = [false, Date.now() + (failure || isEmpty ? RETRY_MS : REFRESH_MS)];
    if (choice !== state.choice()) load();
    else update();
  }

  /** @param {boolean} insists Whether to show the newest answer even if the page is in use. */
  function update(insists = false) {
    const isAsked = shown?.choice !== state.choice();
    if (newest && newest !== shown && newest.choice === state.choice() && (insists || isAsked || !isInUse())) {
      shown = newest;
      draw(shown.view);
    }
    const isPaused = newest !== shown && newest?.choice === shown?.choice;
    const isOverdue = shown !== null && Date.now() - shown.time > REFRESH_MS + OVERDUE_MS;
    describe({ shown, failure, isPaused, isOverdue, restart });
  }

  state.onChange(() => {
    if (shown?.choice === state.choice()) draw(shown.view);
    if (newest?.choice !== state.choice() || failure) load();
    update();
  });
  setInterval(() => {
    if (Date.now() >= due && !document.hidden) load();
    update();
  }, TICK_MS);
  load();
  update();

  return {
    reload: load,
    resume: () => update(true),
    dismissRestart() {
      restart = null;
      update();
    },
  };
}

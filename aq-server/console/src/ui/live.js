// A part of a page that loads its data, and can keep it fresh.

import { fill, h } from "./dom.js";
import { failure, loading } from "./parts.js";

const FOCUSABLE = "a, button, [tabindex]";

/** Pending while a pointer is down. A click is lost if its target is replaced or moved meanwhile. */
let press = Promise.resolve();
addEventListener("pointerdown", () => {
  const listening = new AbortController();
  press = new Promise((resolve) => {
    for (const end of ["pointerup", "pointercancel", "contextmenu", "change", "blur"]) {
      addEventListener(end, () => setTimeout(resolve), { signal: listening.signal });
    }
  });
  press.then(() => listening.abort());
});

/** Makes every live part of the page load again, after a change. */
export const refreshAll = () => dispatchEvent(new Event("aq:changed"));

/** Replaces the content, but keeps the keyboard's place and how far tables are scrolled. @param {HTMLElement} element @param {Child} content */
export function redrawInPlace(element, content) {
  /** @param {Element} control */
  const nameOf = (control) => control.getAttribute("href") ?? control.ariaLabel ?? control.textContent;
  const focused = element.contains(document.activeElement) ? document.activeElement : null;
  const alike = () => (focused ? [...element.querySelectorAll(FOCUSABLE)].filter((it) => nameOf(it) === nameOf(focused)) : []);
  const place = alike().findIndex((control) => control === focused);
  const scrolled = [...element.querySelectorAll(".scroller")].map((scroller) => scroller.scrollLeft);
  fill(element, content);
  element.querySelectorAll(".scroller").forEach((scroller, index) => (scroller.scrollLeft = scrolled[index] ?? 0));
  const heir = alike()[place];
  if (heir instanceof HTMLElement) heir.focus({ preventScroll: true });
}

/**
 * @template T
 * @param {AbortSignal} signal
 * @param {number | null} seconds How often it loads by itself.
 * @param {() => Promise<T>} load
 * @param {(data: T) => Child} draw
 */
export function live(signal, seconds, load, draw) {
  const element = h("div", { class: "live" }, loading());
  /** @type {{data: T} | undefined} */
  let last;
  let [latest, timer] = [0, 0];

  const redraw = () => last && redrawInPlace(element, draw(last.data));
  const isInUse = () => {
    const selection = getSelection();
    const isSelecting = selection?.isCollapsed === false && element.contains(selection.anchorNode);
    const isBeingRead = element.querySelector(".plot .area:is(:hover, :focus-visible)") !== null;
    return document.hidden || isSelecting || isBeingRead || document.querySelector("dialog") !== null;
  };

  function rest() {
    if (seconds !== null && !signal.aborted) timer = setTimeout(() => (isInUse() ? rest() : refresh(isInUse)), seconds * 1000);
  }

  /** @param {() => boolean} mustNotDisturb */
  async function refresh(mustNotDisturb) {
    const turn = ++latest;
    clearTimeout(timer);
    element.ariaBusy = "true";
    const [outcome] = await Promise.allSettled([load()]);
    await press;
    if (turn !== latest || signal.aborted) return;
    element.ariaBusy = null;
    rest();
    if (mustNotDisturb()) return;
    if (outcome.status === "fulfilled") {
      last = { data: outcome.value };
      redraw();
    } else {
      const stale = seconds !== null && last && h("div", { class: "live stale" }, draw(last.data));
      redrawInPlace(element, [failure(outcome.reason, reload), stale]);
    }
  }

  const reload = () => refresh(() => false);
  addEventListener("aq:changed", reload, { signal });
  signal.addEventListener("abort", () => clearTimeout(timer));
  reload();
  return { element, reload, redraw };
}

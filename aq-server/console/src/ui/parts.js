// The small pieces that pages are made of.

import { ApiError, query, queuePath } from "../api.js";
import { count, words } from "../format.js";
import { h } from "./dom.js";
import { icon } from "./icons.js";

/** @param {string} href @param {Child} text */
export const link = (href, text) => h("a", { href }, text);

/** @param {string} queue @param {string} [tab] @param {Params} [params] */
export const queueHref = (queue, tab = "", params = {}) => `#/${queuePath(queue)}${tab && `/${tab}`}${query(params)}`;

/** @param {string} text An id or a correlation. */
export const findHref = (text) => `#/find${query({ q: text })}`;

/** @param {Child} text */
export const muted = (text) => h("span", { class: "muted" }, text);

/** @param {Child} text @param {Tone} tone */
export const badge = (text, tone = "plain") => h("span", { class: `badge ${tone}` }, text);

/** A count, in which zero recedes. @param {number | null} number @param {Tone} [tone] */
export const amount = (number, tone) => h("span", { class: number ? tone && `marked ${tone}` : "muted" }, count(number));

/** @type {Record<string, Tone>} */
const TONES = {
  ready: "info", in_flight: "good", waiting: "warn", dead: "bad",
  running: "good", failing: "bad", unattended: "warn", unreachable: "bad",
};

/** @param {string} state */
export const stateBadge = (state) => badge(words(state), TONES[state]);

/** @param {QueueTraits} queue */
export function stoppedBadge({ exception, enqueue_enabled, dequeue_enabled }) {
  const takesIn = enqueue_enabled || exception;
  if (takesIn && dequeue_enabled) return null;
  return badge(enqueue_enabled ? "Dequeue stopped" : dequeue_enabled ? "Enqueue stopped" : "Stopped", "warn");
}

/** @param {string} title @param {Child} about @param {Child} [actions] */
export function heading(title, about, actions) {
  return h("header", { class: "heading" },
    h("div", {}, h("h1", {}, title), h("div", { class: "about" }, about)), actions);
}

/** @param {string} title @param {Child} tools @param {Child[]} content */
export function card(title, tools, ...content) {
  return h("section", { class: "card", "aria-label": title }, h("header", {}, h("h2", {}, title), tools), content);
}

/** @param {{label: string, value: string, tone?: Tone | false}[]} figures */
export function tiles(figures) {
  return h("dl", { class: "tiles" }, figures.map(({ label, value, tone }) =>
    h("div", {}, h("dt", {}, label), h("dd", { class: tone && `marked ${tone}` }, value))));
}

/** Names with values; those with none are left out. @param {[string, Child][]} pairs */
export function facts(pairs) {
  const given = pairs.filter(([, value]) => value != null && value !== false);
  return h("dl", { class: "facts" }, given.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))));
}

/** @param {string} title @param {Child} [hint] @param {Parameters<typeof icon>[0]} [picture] */
export function empty(title, hint, picture = "inbox") {
  return h("div", { class: "empty" }, icon(picture), h("strong", {}, title), hint && h("p", {}, hint));
}

export const loading = () => h("div", { class: "loading", role: "status", "aria-label": "Loading" }, h("i"), h("i"), h("i"));

/** @param {Tone} tone @param {Child} text @param {Child} [action] */
export function notice(tone, text, action) {
  const picture = tone === "good" ? "check" : tone === "info" || tone === "plain" ? "info" : "alert";
  return h("div", { class: `notice ${tone}`, role: tone === "bad" ? "alert" : null }, icon(picture), h("div", {}, text), action);
}

/** @param {unknown} error */
export function causeOf(error) {
  const cause = error instanceof Error ? error.message : String(error);
  return cause.charAt(0).toUpperCase() + cause.slice(1);
}

/** @param {unknown} error @param {() => void} [retry] */
export function failure(error, retry) {
  const mayPass = !(error instanceof ApiError && [400, 403, 404].includes(error.status));
  return notice("bad", causeOf(error), retry && mayPass && button("Try again", retry));
}

/**
 * @param {string} label
 * @param {() => unknown} onclick
 * @param {{picture?: Parameters<typeof icon>[0], style?: string, disabled?: boolean}} options
 */
export function button(label, onclick, { picture, style, disabled } = {}) {
  return h("button", { type: "button", class: style, disabled, onclick }, picture && icon(picture), label);
}

/** @param {string} label @param {Parameters<typeof icon>[0]} picture @param {() => unknown} onclick */
export function iconButton(label, picture, onclick) {
  return h("button", { type: "button", class: "quiet", "aria-label": label, title: label, onclick }, icon(picture));
}

/** @param {Child[]} children */
export const row = (...children) => h("div", { class: "row" }, children);

// Dead letters, grouped by why they died.

import { get, post, queuePath } from "../api.js";
import { moment, plural, words } from "../format.js";
import { ask } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { live } from "../ui/live.js";
import { badge, button, card, empty, muted, queueHref, row } from "../ui/parts.js";

const MOST_GROUPS = 100;

/**
 * @param {string} queue
 * @param {Params} filters
 * @param {string} which The dead letters that the filters choose, in words.
 * @param {string} [suffix] For the buttons' labels.
 */
export function deadLetterButtons(queue, filters, which, suffix = "") {
  const redrive = () => ask({
    title: `Redrive ${which}?`,
    verb: "Redrive",
    act: async () => `Sent ${plural((await post(`${queuePath(queue)}/redrive`, filters)).redriven, "message")} back.`,
  }, h("p", {}, "A dead letter goes back to the consumer that missed it, with its attempts reset and no expiry."));
  const purge = () => ask({
    title: `Purge ${which}?`,
    verb: "Delete",
    destroys: true,
    act: async () => `Deleted ${plural((await post(`${queuePath(queue)}/purge`, { ...filters, dead: true })).purged, "dead letter")}.`,
  }, h("p", {}, "A dead letter that is deleted is never delivered. This cannot be undone."));
  return [button(`Redrive${suffix}`, redrive, { picture: "redo" }), button(`Purge${suffix}`, purge, { picture: "trash" })];
}

/** @param {Session} session @param {Queue} queue @param {DeadGroup} group */
function groupView(session, queue, group) {
  const { original_queue, consumer, dead_reason, last_error, count } = group;
  const filters = { original_queue, consumer, dead_reason, last_error, no_last_error: last_error === null };
  const times = [...new Set([group.first_enqueued_at, group.last_enqueued_at].map(moment))];
  return h("li", {},
    h("div", {},
      row(h("strong", {}, plural(count, "message")), badge(words(dead_reason), "bad"),
        consumer && badge(consumer), queue.exception && badge(`from ${original_queue}`)),
      h("p", {}, last_error ? h("code", {}, last_error) : muted("No error was recorded.")),
      h("small", {}, `Enqueued ${times.join(" to ")}`)),
    row(
      h("a", { class: "button", href: queueHref(queue.name, "messages", { state: "dead", ...filters }) }, "View"),
      session.manages && deadLetterButtons(queue.name, { ...filters, expect: count }, `this group of ${plural(count, "dead letter")}`)));
}

/** @param {Visit} visit @param {Queue} queue */
export function deadLettersTab({ session, signal }, queue) {
  /** @param {DeadGroup[]} groups */
  function draw(groups) {
    if (groups.length === 0) {
      return card("By cause", null, empty("No dead letters", "A message ends here when it runs out of retries, expires or is rejected.", "check"));
    }
    return card("By cause",
      session.manages && row(deadLetterButtons(queue.name, {}, `all dead letters of ${queue.name}`, " all")),
      h("ul", { class: "groups" }, groups.map((group) => groupView(session, queue, group))),
      groups.length === MOST_GROUPS && h("footer", { class: "pager" }, muted(`These are the ${MOST_GROUPS} largest groups.`)));
  }
  return { content: live(signal, 10, () => get(`${queuePath(queue.name)}/dead-letters`, { count: MOST_GROUPS }), draw).element };
}

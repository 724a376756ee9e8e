// Failed copies in groups, by their error: what the tabs of dead letters and of retries share.

import { get, queuePath } from "../api.js";
import { plural } from "../format.js";
import { h } from "../ui/dom.js";
import { remember } from "../ui/forms.js";
import { live } from "../ui/live.js";
import { muted, row } from "../ui/parts.js";
import { lastOffset, pager } from "../ui/table.js";

const PAGE = 25;

/** The filters that choose a group's error and consumer. @param {Cause} group */
export const causeFilters = ({ consumer, error_pattern }) => ({ consumer, error_pattern, no_last_error: error_pattern === null });

/** @param {Cause} group */
export function errorView({ error_pattern, example, varies }) {
  if (error_pattern === null) return h("p", {}, muted("No error was recorded."));
  return [h("p", {}, h("code", {}, varies ? error_pattern : example)), varies && h("small", {}, "For example: ", h("code", {}, example))];
}

/** @param {Cause} group @param {Child} badges @param {string} times @param {Child} actions */
export function groupItem(group, badges, times, actions) {
  return h("li", {},
    h("div", {}, row(h("strong", {}, plural(group.count, "message")), badges), errorView(group), h("small", {}, times)),
    row(actions));
}

/**
 * @param {Visit} visit @param {Queue} queue @param {"dead" | "retrying"} of
 * @param {(causes: Causes, pages: Child) => Child} draw
 */
export function causesPart({ params, signal }, queue, of, draw) {
  /** @param {number} offset @returns {Promise<Causes & {offset: number}>} */
  async function load(offset) {
    /** @type {Causes} */
    const causes = await get(`${queuePath(queue.name)}/causes`, { of, offset, count: PAGE });
    const last = lastOffset(causes.total_groups, PAGE);
    return causes.groups.length === 0 && offset > last ? load(last) : { ...causes, offset };
  }
  /** @param {number} offset */
  function go(offset) {
    remember(params, { offset: offset ? String(offset) : "" });
    part.reload();
  }
  const part = live(signal, 10, () => load(Number(params.get("offset")) || 0), (causes) => {
    const { offset, groups, next_offset, total_groups } = causes;
    return draw(causes, pager({ offset, shown: groups.length, size: PAGE, next: next_offset, total: total_groups }, go));
  });
  return part.element;
}

// The queues whose node of a cluster is down.

import { plural } from "../format.js";
import { h } from "../ui/dom.js";
import { causeOf, notice } from "../ui/parts.js";

const MAX_NAMES = 20;

/** One notice for each node. @param {UnreachableQueue[]} queues @param {string} lead What comes before the names. */
export function unreachableNotices(queues, lead) {
  return [...Map.groupBy(queues, ({ cause }) => cause)].map(([cause, own]) => {
    const names = own.slice(0, MAX_NAMES).map(({ name }) => name).join(", ");
    const rest = own.length > MAX_NAMES ? ` and ${plural(own.length - MAX_NAMES, "more queue")}` : "";
    return notice("bad", [causeOf(cause), h("p", {}, `${lead} ${names}${rest}.`)]);
  });
}

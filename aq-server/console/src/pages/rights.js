// What the user may see of a queue, so that no page offers what would be refused.

import { grantedSubscribers, isSameName } from "../api.js";

/** Without a subscriber: whether it may browse any of the queue. @param {Session} session @param {QueueTraits} queue @param {string} [subscriber] */
export function mayBrowse(session, queue, subscriber) {
  /** @param {string} name */
  const covers = (name) => subscriber === undefined || isSameName(name, subscriber);
  return queue.may.dequeue || grantedSubscribers(session, queue.name).some(covers);
}

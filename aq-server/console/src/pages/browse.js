// Reading a page of a queue's messages.

import { isContent, queuePath, send } from "../api.js";
import { parseKeeping } from "../json.js";
import { lastOffset } from "../ui/table.js";

/** @param {string} queue @param {Params} params @param {AbortSignal} signal @returns {Promise<MessagePage>} */
export async function browse(queue, params, signal) {
  const text = await send("GET", `${queuePath(queue)}/messages`, { params: { ...params, compare: true }, signal });
  const page = parseKeeping(text, 3, (key) => isContent(key) || key === "transformed");
  for (const message of page.messages) message.transformed = parseKeeping(message.transformed, 1, isContent);
  return page;
}

/**
 * The page at an offset or, if the list has become shorter than that, its last page.
 * @param {(offset: number) => Promise<MessagePage>} read @param {number} offset @param {number} size
 * @returns {Promise<MessagePage & {offset: number}>}
 */
export async function pageOrLast(read, offset, size) {
  const page = await read(offset);
  if (page.total === null || offset < Math.max(page.total, 1)) return { ...page, offset };
  return pageOrLast(read, lastOffset(page.total, size), size);
}

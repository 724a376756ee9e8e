// What the pages of propagation and of notifications both show.

import { moment, plural } from "../format.js";
import { h } from "../ui/dom.js";
import { muted } from "../ui/parts.js";

/** @type {Column<Progress>} */
export const LAST_SUCCESS = {
  title: "Last success", style: "number optional",
  cell: (it) => (it.last_success_at ? moment(it.last_success_at) : muted(it.failures === null ? "–" : "Never")),
};

/** The last error, which recedes once something has succeeded since. @param {Progress} progress */
export function lastError({ failures, last_error, last_error_at }) {
  if (failures === null) return h("small", { class: "under marked bad" }, last_error);
  const when = `${failures ? `${plural(failures, "failure")}, the last` : "Last error"} at ${moment(last_error_at)}`;
  return last_error && h("small", { class: failures ? "under marked bad" : "under" }, `${when}: ${last_error}`);
}

import { get } from "../api.js";
import { moment, words } from "../format.js";
import { h } from "../ui/dom.js";
import { live } from "../ui/live.js";
import { amount, badge, card, empty, heading, link, muted, queueHref, row, stateBadge } from "../ui/parts.js";
import { table } from "../ui/table.js";
import { LAST_SUCCESS, lastError } from "./progress.js";

/** @type {Column<Registration>[]} */
const COLUMNS = [
  {
    title: "Registration", style: "wide",
    cell: (it) => [row(h("strong", {}, it.name), badge(it.kind), h("code", {}, it.address)), lastError(it)],
  },
  {
    title: "State",
    cell: (it) => [
      stateBadge(it.attended === null ? "unreachable" : it.failures ? "failing" : it.attended ? "running" : "unattended"),
      it.paused_until && h("small", { class: "under" }, `Paused until ${moment(it.paused_until)}`),
    ],
  },
  { title: "Queue", style: "tight optional", cell: (it) => [link(queueHref(it.queue), it.queue), it.consumer && muted(` : ${it.consumer}`)] },
  { title: "Event", style: "tight optional", cell: (it) => words(it.event) },
  { title: "Sent", style: "number", cell: (it) => amount(it.sent) },
  LAST_SUCCESS,
];

/** @param {Registration[]} registrations */
function draw(registrations) {
  if (registrations.length) return table(COLUMNS, registrations);
  return empty("No registrations", ["Add one with ", h("code", {}, "aqctl notification register"), "."], "bell");
}

/** @param {Visit} visit */
export function notificationsPage({ signal }) {
  return [
    heading("Notifications", "The webhooks, e-mail addresses and functions that are told of messages and failures."),
    card("Registrations", null, live(signal, 5, () => get("notifications"), draw).element),
  ];
}

// The picture of the routing.

import { get } from "../api.js";
import { h, svg } from "../ui/dom.js";
import { remember, searchBox } from "../ui/forms.js";
import { icon } from "../ui/icons.js";
import { live } from "../ui/live.js";
import { card, empty, heading } from "../ui/parts.js";
import { pageOf, pager } from "../ui/table.js";
import { loadRecurring } from "./recurring.js";
import { trees } from "./routes.js";

const PAGE = 10;
const [HEIGHT, STEP_Y, GAP] = [52, 64, 40];
const KINDS = /** @type {const} */ ([
  ["source", "Source"], ["queue", "Queue"], ["subscriber", "Subscriber"], ["transform", "Transformation"], ["link", "Link"], ["remote", "Remote queue"],
]);

/** The width of each column, guessed from the lengths of its texts. @param {RouteNode[]} column @returns {number[]} */
function columnWidths(column) {
  if (column.length === 0) return [];
  /** @param {RouteNode} node */
  const needed = ({ kind, name, detail }) => 64 + Math.max(name.length * 8.4, kind === "remote" ? 0 : detail.length * 6.6, 84);
  const widest = column.reduce((most, node) => Math.max(most, needed(node)), 0);
  return [Math.round(Math.min(widest, 240)), ...columnWidths(column.flatMap(({ children }) => children))];
}

/** Each leaf gets a row, and each other node stands midway between its children. @param {RouteNode} root */
function picture(root) {
  /** @type {[Child[], Child[]]} */
  const [boxes, lines] = [[], []];
  let [rows, width] = [0, 0];
  const widths = columnWidths([root]);
  /** @param {RouteNode} node @param {number} depth @param {number} x @returns {number} */
  function place({ kind, name, detail, href, tone, children }, depth, x) {
    const [from, to] = [x + widths[depth], x + widths[depth] + GAP - 2];
    const inReadingOrder = boxes.push(null) - 1;
    const ys = children.map((child) => place(child, depth + 1, from + GAP));
    const y = ys.length ? (ys[0] + ys[ys.length - 1]) / 2 : rows++ * STEP_Y;
    width = Math.max(width, from);
    const frame = { "--x": `${x}px`, "--y": `${y}px`, "--width": `${widths[depth]}px`, "--height": `${HEIGHT}px` };
    boxes[inReadingOrder] = h(href ? "a" : "div", { class: `node ${kind} ${tone ?? ""}`, href, title: `${name}\n${detail}`, ...frame },
      icon(kind), h("strong", {}, name), h("small", {}, detail));
    ys.forEach((childY, index) => {
      const [start, end, bend] = [y + HEIGHT / 2, childY + HEIGHT / 2, from + GAP / 2 - 3];
      const turn = Math.sign(end - start) * Math.min(8, Math.abs(end - start) / 2);
      const d = `M${from},${start}H${bend - 8}q8,0 8,${turn}V${end - turn}q0,${turn} 8,${turn}H${to}m-4,-4l4,4l-4,4`;
      lines.push(svg("path", { d, class: children[index].tone ?? tone }));
    });
    return y;
  }
  place(root, 0, 0);
  const height = (rows - 1) * STEP_Y + HEIGHT;
  return h("div", { class: "scroller route", role: "group", "aria-label": `Routes from ${root.name}` },
    h("div", {}, svg("svg", { width, height, "aria-hidden": "true" }, lines), boxes));
}

/** @param {RouteNode} node @param {string} sought @returns {boolean} */
const mentions = (node, sought) => node.name.toLowerCase().includes(sought) || node.children.some((child) => mentions(child, sought));

/** @param {Session} session */
async function load(session) {
  const { manages } = session;
  /** @param {string} path */
  const managed = (path) => (manages ? get(path) : []);
  /** @type {[Overview, Subscriber[], Link[], Transform[], Propagation[], Source[], Recurring[]]} */
  const [{ queues, unreachable }, subscribers, links, transforms, routes, sources, recurring] = await Promise.all([
    get("overview"), get("subscribers"), managed("links"), managed("transforms"), managed("propagation"), managed("sources"),
    manages ? loadRecurring() : [],
  ]);
  return trees(session, { queues, unreachable, subscribers, links, transforms, routes, sources, recurring });
}

/** @param {Visit} visit */
export function routingPage({ session, params, signal }) {
  /** @param {Record<string, string>} changes */
  function change(changes) {
    remember(params, changes);
    part.redraw();
  }
  /** @param {RouteNode[]} roots @returns {Child} */
  function draw(roots) {
    if (roots.length === 0) return empty("Nothing is routed", "A multi-consumer queue shows here once it has a subscriber.", "routing");
    const sought = (params.get("find") ?? "").trim().toLowerCase();
    const page = pageOf(roots.filter((root) => mentions(root, sought)), Number(params.get("offset")), PAGE);
    if (page.total === 0) return empty("No route has such a name in it");
    return [page.items.map(picture), pager(page, (offset) => change({ offset: String(offset) }))];
  }
  const part = live(signal, 10, () => load(session), draw);
  return [
    heading("Routing", "Where the messages of each source, and of each queue with subscribers, go.",
      h("div", { class: "key" }, KINDS.map(([kind, label]) => h("span", { class: kind }, icon(kind), label)))),
    card("Routes", searchBox("Find a name", params.get("find") ?? "", (find) => change({ find, offset: "" })), part.element),
  ];
}

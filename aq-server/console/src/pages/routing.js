// The picture of the routing.

import { get } from "../api.js";
import { h, svg } from "../ui/dom.js";
import { remember, searchBox } from "../ui/forms.js";
import { icon } from "../ui/icons.js";
import { live } from "../ui/live.js";
import { card, empty, heading } from "../ui/parts.js";
import { pageOf, pager } from "../ui/table.js";
import { trees } from "./routes.js";

const PAGE = 10;
const [WIDTH, HEIGHT, STEP_X, STEP_Y] = [188, 52, 226, 64];
const KINDS = /** @type {const} */ ([
  ["queue", "Queue"], ["subscriber", "Subscriber"], ["transform", "Transformation"], ["link", "Link"], ["remote", "Remote queue"],
]);

/** Each leaf gets a row, and each other node stands midway between its children. @param {RouteNode} root */
function picture(root) {
  /** @type {[Child[], Child[]]} */
  const [boxes, lines] = [[], []];
  let [rows, width] = [0, 0];
  /** @param {RouteNode} node @param {number} x @returns {number} */
  function place({ kind, name, detail, href, tone, children }, x) {
    const inReadingOrder = boxes.push(null) - 1;
    const ys = children.map((child) => place(child, x + STEP_X));
    const y = ys.length ? (ys[0] + ys[ys.length - 1]) / 2 : rows++ * STEP_Y;
    width = Math.max(width, x + WIDTH);
    boxes[inReadingOrder] = h(href ? "a" : "div", { class: `node ${kind} ${tone ?? ""}`, href, title: `${name}\n${detail}`, "--x": `${x}px`, "--y": `${y}px` },
      icon(kind), h("strong", {}, name), h("small", {}, detail));
    const [from, to] = [x + WIDTH, x + STEP_X - 2];
    ys.forEach((childY, index) => {
      const [start, end, bend] = [y + HEIGHT / 2, childY + HEIGHT / 2, (from + to) / 2 - 3];
      const d = `M${from},${start}C${bend},${start} ${bend},${end} ${to - 7},${end}H${to}m-4,-4l4,4l-4,4`;
      lines.push(svg("path", { d, class: children[index].tone ?? tone }));
    });
    return y;
  }
  place(root, 0);
  const height = (rows - 1) * STEP_Y + HEIGHT;
  return h("div", { class: "scroller route", role: "group", "aria-label": `Routes from ${root.name}` },
    h("div", { "--node-width": `${WIDTH}px`, "--node-height": `${HEIGHT}px` }, svg("svg", { width, height, "aria-hidden": "true" }, lines), boxes));
}

/** @param {RouteNode} node @param {string} sought @returns {boolean} */
const mentions = (node, sought) => node.name.toLowerCase().includes(sought) || node.children.some((child) => mentions(child, sought));

/** @param {Session} session */
async function load({ manages }) {
  /** @type {[{queues: QueueRow[]}, Subscriber[], Link[], Transform[], Propagation[]]} */
  const [{ queues }, subscribers, links, transforms, routes] = await Promise.all([
    get("overview"), get("subscribers"), manages ? get("links") : [], manages ? get("transforms") : [], manages ? get("propagation") : [],
  ]);
  return trees({ queues, subscribers, links, transforms, routes });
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
    heading("Routing", "Where the messages of each queue with subscribers go.",
      h("div", { class: "key" }, KINDS.map(([kind, label]) => h("span", { class: kind }, icon(kind), label)))),
    card("Routes", searchBox("Find a name", params.get("find") ?? "", (find) => change({ find, offset: "" })), part.element),
  ];
}

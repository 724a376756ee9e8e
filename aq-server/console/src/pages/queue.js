// One queue: its heading, its counts and its tabs.

import { get, grantedSubscribers, post, queuePath } from "../api.js";
import { count, plural, span } from "../format.js";
import { ask } from "../ui/dialog.js";
import { fill, h } from "../ui/dom.js";
import { field, select } from "../ui/forms.js";
import { live } from "../ui/live.js";
import { badge, button, heading, link, queueHref, row, stoppedBadge, tiles } from "../ui/parts.js";
import { deadLettersTab } from "./dead-letters.js";
import { messagesTab } from "./messages.js";
import { openSendDialog } from "./send.js";
import { summaryTab } from "./summary.js";

const TABS = [
  { path: "", title: "Summary", build: summaryTab },
  { path: "messages", title: "Messages", build: messagesTab },
  { path: "dead", title: "Dead letters", build: deadLettersTab },
];

/** @param {Queue} queue @param {"Start" | "Stop"} verb */
function switchButton(queue, verb) {
  const isStart = verb === "Start";
  const choices = [
    ...(queue.enqueue_enabled !== isStart && !queue.exception ? [["enqueue", "Only enqueue: sending"]] : []),
    ...(queue.dequeue_enabled !== isStart ? [["dequeue", "Only dequeue: taking"]] : []),
  ];
  if (choices.length === 2) choices.unshift(["both", "Both enqueue and dequeue"]);
  function open() {
    const direction = select(choices);
    async function act() {
      await post(`${queuePath(queue.name)}/${verb.toLowerCase()}`, { direction: direction.value });
      return `${isStart ? "Started" : "Stopped"} ${queue.name}.`;
    }
    const effect = "Senders are refused while enqueue is stopped, and consumers wait while dequeue is. No message is lost.";
    ask({ title: `${verb} ${queue.name}?`, verb, destroys: !isStart, act }, h("p", {}, effect), field("Direction", direction));
  }
  return choices.length > 0 && button(verb, open, { picture: isStart ? "play" : "pause" });
}

/** @param {Queue} queue */
function askToPurge({ name }) {
  const act = async () => `Deleted ${plural((await post(`${queuePath(name)}/purge`)).purged, "message")}.`;
  ask({ title: `Purge ${name}?`, verb: "Delete all messages", destroys: true, act },
    h("p", {}, "This deletes every message in the queue that no consumer holds, for all subscribers. It cannot be undone."));
}

/** @param {Queue} queue */
function figures(queue) {
  return tiles([
    { label: "Ready", value: count(queue.ready) },
    { label: "In flight", value: count(queue.in_flight) },
    { label: "Waiting", value: count(queue.waiting) },
    { label: "Dead", value: count(queue.dead), tone: queue.dead > 0 && "bad" },
    { label: "Oldest ready", value: span(queue.oldest_ready_age) },
    { label: "Enqueued in all", value: count(queue.enqueued) },
  ]);
}

/** @param {Visit} visit */
export function queuePage(visit) {
  const [name = "", tabPath = ""] = visit.path;
  const tabs = TABS.filter(({ path }) => path !== "dead" || grantedSubscribers(visit.session, name).length === 0);
  const tab = tabs.find(({ path }) => path === tabPath) ?? tabs[0];
  const content = h("div", { class: "live" });
  /** @type {((queue: Queue) => void) | undefined} */
  let tellTab;

  /** @param {Queue} queue */
  function draw(queue) {
    if (!content.hasChildNodes()) {
      const built = tab.build(visit, queue);
      fill(content, built.content);
      tellTab = "update" in built ? built.update : undefined;
    }
    tellTab?.(queue);
    document.title = `${queue.name} · AQ`;
    const kind = queue.exception ? "Exception queue" : queue.multi_consumer ? "Multi-consumer" : "Single-consumer";
    return [
      heading(queue.name, row(badge(kind), stoppedBadge(queue) ?? badge("Started", "good"), queue.comment), row(
        visit.session.manages && [
          switchButton(queue, "Start"),
          switchButton(queue, "Stop"),
          button("Purge", () => askToPurge(queue), { picture: "trash" }),
        ],
        !queue.exception && button("Send a message", () => openSendDialog(queue), { picture: "send", style: "primary" }))),
      figures(queue),
      h("nav", { class: "tabs", "aria-label": "Views of the queue" }, tabs.map(({ path, title }) =>
        h("a", { href: queueHref(name, path), "aria-current": path === tab.path && "page" },
          title, path === "dead" && queue.dead > 0 && badge(count(queue.dead), "bad")))),
    ];
  }
  return [
    h("div", { class: "crumbs" }, link("#/", "Overview"), " / ", name),
    live(visit.signal, 5, () => get(queuePath(name)), draw).element,
    content,
  ];
}

// Adding, changing and removing subscribers.

import { call, get, isSameName, queuePath } from "../../api.js";
import { askWhenLoaded } from "../../ui/dialog.js";
import { fill, h } from "../../ui/dom.js";
import { field, folded, input, select, textArea } from "../../ui/forms.js";
import { button, iconButton, notice } from "../../ui/parts.js";
import { text } from "../../ui/values.js";
import { askToRemove, pending } from "./removal.js";
import { settingFields } from "./settings.js";

/** What a form starts from, such as a rule that was just tried. @typedef {Partial<Pick<Subscriber, "rule" | "selector" | "transform">>} Choice */
/** @typedef {Choice & {queue?: string | null}} Start */

/** @type {import("./settings.js").Setting[]} */
const LIMITS = [
  ["rate_limit", "Rate limit", "N/D|none", "How fast its messages are delivered, such as 5/1s or 100/min", "none"],
  ["max_in_flight", "Most in flight", "N|none", "How many of its messages its consumers may hold at a time", "none"],
];
const MODES = [["both", "Persistent and buffered"], ["persistent", "Only persistent"], ["buffered", "Only buffered"]];

/** @param {string} queue @param {string} [name] */
const pathOf = (queue, name) => `${queuePath(queue)}/subscribers${name ? `/${encodeURIComponent(name)}` : ""}`;

/**
 * The fields that a subscriber can change. `changes` gives what differs from `stored`.
 * @param {Transform[]} transforms @param {Choice} start @param {Subscriber} [stored]
 */
function changeableFields(transforms, start, stored) {
  const chooser = start.rule || start.selector ? start : stored;
  const language = select([["rule", "AQ rule"], ["selector", "JMS selector"]], chooser?.selector ? "selector" : "rule");
  const rule = textArea(3, chooser?.rule || chooser?.selector || "");
  const chosen = transforms.find(({ name }) => isSameName(name, start.transform || stored?.transform));
  const transform = select([["", "None"], ...transforms.map(({ name }) => [name, name])], chosen?.name);
  const limits = settingFields(LIMITS, stored);
  function changes() {
    const isSameRule = text(rule) === null
      ? !stored?.rule && !stored?.selector
      : stored?.[language.value === "rule" ? "rule" : "selector"]?.trim() === text(rule);
    return {
      ...(!isSameRule && { [language.value]: text(rule) }),
      ...(!isSameName(transform.value, stored?.transform ?? "") && { transform: text(transform) }),
      ...limits.changes(),
    };
  }
  const content = [
    field("Rule", rule, "", "Which messages it gets. With none, it gets every message."),
    h("div", { class: "fields roomy" }, field("Language", language), field("Transformation", transform)),
  ];
  return { changes, content, limits: limits.element };
}

/** @param {Transform[]} transforms @param {Choice} start @param {() => string} queue */
function addition(transforms, start, queue) {
  const name = input({ required: true, autofocus: true });
  const [forward, mode] = [input({ placeholder: "QUEUE[:CONSUMER][@LINK]" }), select(MODES)];
  const fields = changeableFields(transforms, start);
  async function act() {
    await call("POST", pathOf(queue()), { name: text(name), forward_to: text(forward), delivery_mode: mode.value, ...fields.changes() });
    return `Added ${text(name)} to ${queue()}.`;
  }
  const fixed = h("div", { class: "fields roomy" },
    field("Forward to", forward, "", "A runner moves its messages there. This cannot be changed later"),
    field("Delivery mode", mode, "", "This cannot be changed later"));
  const effect = h("p", {}, "It gets the messages that are sent from now on.");
  return { act, content: [field("Name", name), fields.content, folded("Forwarding and limits", fixed, fields.limits), effect] };
}

/** @param {Transform[]} transforms @param {Choice} start @param {Subscriber} stored */
function alteration(transforms, start, stored) {
  const fields = changeableFields(transforms, start, stored);
  async function act() {
    await call("PATCH", pathOf(stored.queue, stored.name), fields.changes());
    return `Changed ${stored.name}.`;
  }
  const replaced = [(start.rule || start.selector) && (stored.rule ?? stored.selector), start.transform && stored.transform].filter(Boolean);
  const effect = h("p", {}, "A new rule holds for the messages that are sent from now on; a new transformation also for those that wait.");
  return { act, content: [replaced.map((old) => notice("warn", ["This replaces ", h("code", {}, old)])), fields.content, fields.limits, effect] };
}

/** Lets the user say which subscriber of which queue is to get what was tried. @param {Start} start */
async function handover(start) {
  /** @type {[Transform[], QueueTraits[], Subscriber[]]} */
  const [transforms, queues, all] = await Promise.all([get("transforms"), get("queues"), get("subscribers")]);
  const topics = queues.filter((it) => it.multi_consumer && !it.exception).map(({ name }) => name);
  const queue = select([["", "Choose one"], ...topics.map((name) => [name, name])], topics.find((name) => isSameName(name, start.queue)));
  queue.required = true;
  const [subscriber, fields] = [select([]), h("div", { class: "stack" })];
  const added = addition(transforms, start, () => queue.value);
  /** @type {import("../../ui/dialog.js").Offer} */
  let offer = added;
  function showFields() {
    const stored = all.find((it) => it.queue === queue.value && it.name === subscriber.value);
    offer = stored ? alteration(transforms, start, stored) : added;
    fill(fields, offer.content);
  }
  function showSubscribers() {
    const names = all.filter((it) => it.queue === queue.value).map(({ name }) => [name, name]);
    fill(subscriber, [...select([["", "A new one"], ...names]).options]);
    subscriber.value = "";
    showFields();
  }
  [queue.onchange, subscriber.onchange] = [showSubscribers, showFields];
  showSubscribers();
  return {
    act: () => offer.act(),
    content: [
      topics.length === 0 && notice("info", "No queue can have subscribers. First create a multi-consumer one."),
      h("div", { class: "fields roomy" }, field("Queue", queue), field("Subscriber", subscriber)),
      fields,
    ],
  };
}

/** With nothing but a queue to start from, it adds a subscriber to that. @param {Start | (() => Start)} given */
export function newSubscriberButton(given, label = "Add a subscriber") {
  function open() {
    const start = typeof given === "function" ? given() : given;
    const { queue, ...choice } = start;
    if (!queue || Object.keys(choice).length > 0) askWhenLoaded({ title: label, verb: "Save" }, () => handover(start));
    else askWhenLoaded({ title: `New subscriber of ${queue}`, verb: "Add" }, async () => addition(await get("transforms"), {}, () => queue));
  }
  return button(label, open, { picture: "plus" });
}

/** @param {string} queue @param {string} name */
function openSubscriber(queue, name) {
  askWhenLoaded({ title: `Edit ${name}`, verb: "Save" }, async () => {
    /** @type {[Transform[], Subscriber[]]} */
    const [transforms, all] = await Promise.all([get("transforms"), get(pathOf(queue))]);
    const stored = all.find((it) => it.name === name);
    if (!stored) throw new Error(`${queue} no longer has this subscriber.`);
    return alteration(transforms, {}, stored);
  });
}

/** @param {string} queue @param {string} name */
function askToUnsubscribe(queue, name) {
  /** @returns {Promise<[number, string][]>} */
  async function count() {
    /** @type {Queue} */
    const { subscribers } = await get(queuePath(queue));
    return [[pending(subscribers.find((it) => it.name === name)), "pending message"]];
  }
  askToRemove({
    name, count,
    effect: `It gets nothing more from ${queue}. Its dead letters, and the other subscribers' copies, stay.`,
    remove: (drop_messages) => call("DELETE", pathOf(queue, name), undefined, { drop_messages }),
  });
}

/** @param {{queue: string, name: string}} subscriber */
export const subscriberButtons = ({ queue, name }) => [
  iconButton(`Edit ${name}`, "edit", () => openSubscriber(queue, name)),
  iconButton(`Remove ${name}`, "close", () => askToUnsubscribe(queue, name)),
];

import { queuePath, send } from "../api.js";
import { ask } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { field, input, select, textArea } from "../ui/forms.js";

const TYPES = [
  ["application/json", "JSON"],
  ["application/xml", "XML"],
  ["text/plain", "Text"],
  ["application/octet-stream", "Bytes"],
];

/** @param {Queue} queue */
export function openSendDialog(queue) {
  const type = select(TYPES, TYPES.find(([, label]) => label.toLowerCase() === queue.payload)?.[0]);
  const body = textArea(7, "", '{"order": 17, "region": "EU"}');
  const properties = input({ class: "mono", placeholder: '{"source": "console"}' });
  const correlation = input({});
  const priority = input({ type: "number", step: 1, placeholder: "0" });
  const delay = input({ type: "number", min: 0, step: "any", placeholder: "0" });
  // A retry keeps its key, so a lost answer doubles nothing. An edit makes another message.
  /** @type {Map<string, string>} */
  const keys = new Map();
  async function act() {
    const given = Object.entries({ properties, correlation, priority, delay }).map(([name, { value }]) => [name, value || null]);
    const options = { params: Object.fromEntries(given), body: body.value, type: type.value };
    const content = JSON.stringify(options);
    const key = keys.get(content) ?? `console-${crypto.getRandomValues(new Uint32Array(4)).join("-")}`;
    keys.set(content, key);
    return `Sent message ${JSON.parse(await send("POST", `${queuePath(queue.name)}/messages`, { ...options, key })).id}.`;
  }
  ask({ title: `Send a message to ${queue.name}`, verb: "Send", act },
    h("p", {}, "It is a real message, which consumers will get."),
    field("Body", body),
    h("div", { class: "fields" },
      field("Type", type), field("Correlation", correlation), field("Priority", priority), field("Delay in seconds", delay)),
    field("Properties", properties));
}

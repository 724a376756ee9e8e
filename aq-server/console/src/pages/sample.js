// The message that a rule or a transformation is tried on: one from a queue, or one that is typed in.

import { get, grantedSubscribers } from "../api.js";
import { bodyText } from "../ui/code.js";
import { fill, h } from "../ui/dom.js";
import { field, input, segments, select, textArea } from "../ui/forms.js";
import { live } from "../ui/live.js";
import { card, empty } from "../ui/parts.js";
import { browse } from "./browse.js";
import { contentView, propertiesOf } from "./content.js";
import { lastOpened } from "./message.js";

/** Gives the text, to be sent as it is so that its numbers stay exact. @param {string} what @param {string} text */
function checkedJson(what, text) {
  try {
    JSON.parse(text);
  } catch (cause) {
    throw new Error(`The ${what} is not valid JSON.`, { cause });
  }
  return text;
}

/** The message as a request describes one. Its id would not do, since a consumer may take it. @param {Content} message */
function describe(message) {
  const { body_type, type_name, priority, correlation, message_type, reply_to, group_key, sender } = message;
  const properties = propertiesOf(message).map(({ name, json, type }) => `${JSON.stringify(name)}:${type ? `{"${type}":${json}}` : json}`);
  const headers = JSON.stringify({ body_type, type_name, priority, correlation, message_type, reply_to, group_key, sender });
  return `{"body":${message.body},"properties":{${properties}},${headers.slice(1)}`;
}

function typedSample() {
  const type = select([["json", "JSON"], ["xml", "XML"], ["text", "Text"]]);
  const body = textArea(9, '{"region": "EU", "total": 120}');
  const properties = input({ class: "mono", value: "{}" });
  function json() {
    const content = type.value === "json" ? checkedJson("body", body.value) : JSON.stringify(body.value);
    return `{"body_type":"${type.value}","body":${content},"properties":${checkedJson("set of properties", properties.value || "{}")}}`;
  }
  return { json, content: [field("Type", type), field("Body", body), field("Properties", properties)] };
}

/** @param {Visit} visit @param {() => void} changed */
function storedSample({ session, params, signal }, changed) {
  const names = h("datalist", { id: "queue-names" });
  const queue = input({ list: names.id, value: params.get("queue"), onchange: () => part.reload() });
  /** @type {Message | undefined} */
  let chosen;
  /** The id of the message that was chosen before the list was read again. */
  let kept = "";
  // The names are only a help in typing.
  get("queues").then((/** @type {Queue[]} */ queues) => fill(names, queues.map(({ name }) => h("option", { value: name }))), () => {});

  async function load() {
    kept = chosen?.id ?? kept;
    chosen = undefined;
    const id = queue.value === params.get("queue") ? params.get("id") : null;
    if (lastOpened?.id === id) return [lastOpened];
    const granted = grantedSubscribers(session, queue.value);
    const places = granted.length ? granted.map((consumer) => ({ consumer })) : [{}, { state: "dead" }];
    for (const place of queue.value ? places : []) {
      const page = await browse(queue.value, { id, ...place, count: 25 }, signal);
      const messages = page.messages.filter(({ content_is }) => content_is !== "withheld");
      if (messages.length) return [...new Map(messages.map((message) => [message.id, message])).values()];
    }
    return [];
  }
  /** @param {Message[]} messages */
  function draw(messages) {
    if (messages.length === 0) return empty(queue.value ? "This queue has no messages now" : "Name a queue", "Or type a message in.");
    const choice = select(messages.map((message, index) => [String(index), bodyText(message).slice(0, 80) || message.id]),
      String(messages.findIndex(({ id }) => id === kept)));
    const view = h("div", { class: "stack" });
    function show() {
      chosen = messages[Number(choice.value)];
      fill(view, contentView(chosen, chosen.content_is === "stored" ? "Body as stored" : `Body as ${chosen.consumer} gets it`));
      changed();
    }
    choice.onchange = show;
    show();
    return h("div", { class: "stack" }, field("Message", choice), view);
  }
  const part = live(signal, null, load, draw);
  function json() {
    if (!chosen) throw new Error("Choose a message first, or type one in.");
    return describe(chosen);
  }
  return { json, queue, content: [field("Queue", queue), names, part.element] };
}

/** `json` gives the message as JSON text. @param {Visit} visit @param {() => void} changed */
export function sampleCard(visit, changed) {
  const [stored, typed] = [storedSample(visit, () => sample === stored && changed()), typedSample()];
  /** @type {{json: () => string, content: Child}} */
  let sample = stored;
  const content = h("div", { class: "stack", oninput: changed }, sample.content);
  const source = segments([["stored", "From a queue"], ["typed", "Typed in"]], "stored", (choice) => {
    sample = choice === "stored" ? stored : typed;
    fill(content, sample.content);
    changed();
  });
  return { element: card("Message", source, content), json: () => sample.json(), queue: () => stored.queue.value };
}

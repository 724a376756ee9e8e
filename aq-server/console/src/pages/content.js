// What a sender gave: the body, the properties and the headers.

import { moment, span } from "../format.js";
import { parseKeeping } from "../json.js";
import { bodyText, bodyView } from "../ui/code.js";
import { h } from "../ui/dom.js";
import { badge, button, muted, row } from "../ui/parts.js";
import { table } from "../ui/table.js";

/** The start of the body, as a button. @param {Content} content @param {() => void} open */
export const bodyOpener = (content, open) => button(bodyText(content).slice(0, 200).trim() || "(empty)", open, { style: "opener" });

/** Each with its value as JSON text, and its type if JSON has none for it. @param {Content} content */
export function propertiesOf({ properties, property_types }) {
  /** @type {[string, string][]} */
  const entries = Object.entries(parseKeeping(properties, 1, () => true));
  const types = new Map(Object.entries(property_types ?? {}));
  return entries.map(([name, json]) => ({ name, json, type: types.get(name) }));
}

/** The body, and the properties if there are any. @param {Content} content @param {string} [title] */
export function contentView(content, title = "Body") {
  const properties = propertiesOf(content);
  return [
    row(h("h3", {}, title), badge(content.body_type), content.type_name, content.body_encoding && muted("in Base64")),
    bodyView(content),
    properties.length > 0 && table([
      { title: "Property", style: "tight", cell: ({ name }) => name },
      { title: "Value", style: "widest", cell: ({ json, type }) => row(h("code", {}, json), type && badge(type)) },
    ], properties),
  ];
}

/** @param {Content} content @returns {[string, Child][]} */
export function headerFacts(content) {
  return [
    ["Priority", content.priority],
    ["Correlation", content.correlation],
    ["Message type", content.message_type],
    ["Group key", content.group_key],
    ["Sender", content.sender],
    ["Reply to", content.reply_to],
    ["Delay", !content.deliver_at && content.delay > 0 && span(content.delay)],
    ["Time of delivery", content.deliver_at && moment(content.deliver_at)],
    ["Expiration", content.expiration !== null && span(content.expiration)],
    ["Mode", content.buffered && "Buffered"],
  ];
}

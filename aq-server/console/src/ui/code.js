// Bodies, laid out and coloured.

import { count } from "../format.js";
import { depthChange, tokens } from "../json.js";
import { h } from "./dom.js";
import { muted } from "./parts.js";

/** Beyond this many characters a body is shown plainly, and cut off. */
const LONGEST = 200_000;
const XML_PART = /<!--[^]*?-->|<!\[CDATA\[[^]*?\]\]>|<(?:[^>"']|"[^"]*"|'[^']*')*>|[^<]+/g;

/** @param {string} style @param {string} text */
const painted = (style, text) => h("span", { class: style }, text);

/** @param {number} depth */
const newLine = (depth) => `\n${"  ".repeat(Math.min(Math.max(depth, 0), 40))}`;

/** @param {string} json */
function laidOutJson(json) {
  let depth = 0;
  return tokens(json).map((token, index, all) => {
    const change = depthChange(token);
    depth += change;
    if (change > 0) return depthChange(all[index + 1]) < 0 ? token : token + newLine(depth);
    if (change < 0) return depthChange(all[index - 1]) > 0 ? token : newLine(depth) + token;
    if (token === ",") return token + newLine(depth);
    if (token === ":") return ": ";
    return painted(all[index + 1] === ":" ? "name" : token.startsWith('"') ? "string" : "literal", token);
  });
}

/** @param {string} xml */
function laidOutXml(xml) {
  const parts = (xml.match(XML_PART) ?? []).filter((part) => part.trim());
  /** @param {string} part */
  const isText = (part) => !part.startsWith("<") || part.startsWith("<![CDATA[");
  let depth = 0;
  return parts.map((part, index) => {
    if (isText(part)) return part;
    if (part.startsWith("</")) depth--;
    const gap = index === 0 || isText(parts[index - 1]) ? "" : newLine(depth);
    if (/^<[!?]/.test(part)) return [gap, muted(part)];
    if (!part.startsWith("</") && !part.endsWith("/>")) depth++;
    return [gap, part.split(/("[^"]*"|'[^']*')/).map((piece, place) => painted(place % 2 ? "string" : "name", piece))];
  });
}

/** The body as it is stored, or in Base64. @param {Content} content @returns {string} */
export function bodyText({ body, body_type, body_encoding }) {
  if (body_type === "empty") return "";
  return body_type === "text" || body_type === "xml" || body_encoding ? JSON.parse(body) : body;
}

/** @param {Content} content */
export function bodyView(content) {
  const text = bodyText(content);
  if (content.body_type === "empty") return muted("This message has no body.");
  const isPlain = content.body_type === "text" || content.body_encoding || text.length > LONGEST;
  const shown = isPlain ? text.slice(0, LONGEST) : content.body_type === "xml" ? laidOutXml(text) : laidOutJson(text);
  const rest = text.length > LONGEST && muted(`\n… and ${count(text.length - LONGEST)} more characters`);
  return h("pre", { class: "code", tabindex: 0, "aria-label": "Body" }, shown, rest);
}

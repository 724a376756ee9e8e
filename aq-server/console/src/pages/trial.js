// Trying a rule or a transformation out.

import { ApiError, get, isContent, send } from "../api.js";
import { parseKeeping } from "../json.js";
import { fill, h } from "../ui/dom.js";
import { field, form, segments, select, textArea } from "../ui/forms.js";
import { live } from "../ui/live.js";
import { card, empty, facts, failure, heading, loading, notice, row } from "../ui/parts.js";
import { contentView, headerFacts } from "./message.js";
import { sampleCard } from "./sample.js";

/** @param {string} what @param {object} fields @param {string} sample */
const test = (what, fields, sample) => send("POST", `test/${what}`, { body: `{"message":${sample},${JSON.stringify(fields).slice(1)}` });

/** @param {"rule" | "selector"} language @param {string | null} text */
function ruleTrial(language, text) {
  const source = textArea(4, text ?? "", language === "rule" ? "tab.user_data.region = 'EU'" : "region = 'EU' AND JMSPriority > 4");
  /** @param {string} sample @returns {Promise<Child>} */
  async function run(sample) {
    const answer = await test("rule", { [language]: source.value }, sample).catch((error) => {
      if (error instanceof ApiError && error.position) {
        source.focus();
        source.setSelectionRange(error.position - 1, error.position);
      }
      throw error;
    });
    /** @type {{matches: boolean, result: string, error: string | null, reasons: string[]}} */
    const { matches, result, error, reasons } = JSON.parse(answer);
    const notes = reasons.map((reason) => `Because ${reason}.`);
    if (error && notes.length === 0) notes.push(`A test is unknown, because ${error}.`);
    return notice(matches ? "good" : "warn", [
      h("strong", {}, `${matches ? "It matches" : "It does not match"}: the ${language} is ${result}.`),
      notes.map((note) => h("p", {}, note)),
    ]);
  }
  return { run, content: field(language === "rule" ? "Rule" : "JMS selector", source) };
}

/** @param {Visit} visit */
function transformTrial({ params, signal }) {
  const source = textArea(9, '{"steps": [{"type": "convert", "to": "text"}]}');
  const editor = field("Pipeline, which is tried but not stored", source);
  let choice = select([]);
  /** @param {Transform[]} transforms */
  function draw(transforms) {
    choice = select([...transforms.map(({ name }) => [name, name]), ["", "A pipeline typed in"]], params.get("transform"));
    const showEditor = () => (editor.hidden = choice.value !== "");
    choice.onchange = showEditor;
    showEditor();
    return h("div", { class: "stack" }, field("Transformation", choice), editor);
  }
  /** @param {string} sample @returns {Promise<Child>} */
  async function run(sample) {
    const fields = choice.value ? { transform: choice.value } : { definition: { source: source.value } };
    const content = parseKeeping(await test("transform", fields, sample), 1, isContent);
    return [contentView(content), facts(headerFacts(content))];
  }
  return { run, content: live(signal, null, () => get("transforms"), draw).element };
}

/** @param {Visit} visit */
export function trialPage(visit) {
  const { params, session } = visit;
  /** @type {Record<string, {run: (sample: string) => Promise<Child>, content: Child}>} */
  const trials = { rule: ruleTrial("rule", params.get("rule")), selector: ruleTrial("selector", params.get("selector")) };
  if (session.manages) trials.transform = transformTrial(visit);
  const choices = [["rule", "Rule"], ["selector", "Selector"], ["transform", "Transformation"]].filter(([name]) => name in trials);
  let chosen = Object.keys(trials).find((name) => params.has(name)) ?? "rule";

  const sample = sampleCard(visit);
  const [controls, result] = [h("div"), h("div", { class: "stack", "aria-live": "polite" })];
  /** @param {string} name */
  function choose(name) {
    chosen = name;
    fill(controls, trials[name].content);
    fill(result, empty("Nothing tried yet", "Press Try, or Ctrl+Enter.", "flask"));
  }
  async function run() {
    fill(result, loading());
    try {
      fill(result, await trials[chosen].run(sample.json()));
    } catch (error) {
      fill(result, failure(error));
    }
  }
  choose(chosen);
  return [
    heading("Try it", "See what a rule or a transformation makes of a message. No queue is changed."),
    h("div", { class: "pair" },
      sample.element,
      h("div", { class: "live" },
        card("Test", segments(choices, chosen, choose), form("stack", run, controls, row(h("button", { class: "primary" }, "Try")))),
        card("Result", null, result))),
  ];
}

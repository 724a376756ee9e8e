// The message browser.

import { browse, grantedSubscribers } from "../api.js";
import { moment, words } from "../format.js";
import { bodyText } from "../ui/code.js";
import { h } from "../ui/dom.js";
import { field, form, input, remember, select } from "../ui/forms.js";
import { live } from "../ui/live.js";
import { amount, button, empty, link, muted, notice, queueHref, stateBadge } from "../ui/parts.js";
import { pager, table } from "../ui/table.js";
import { openMessage } from "./message.js";

const PAGE = 25;
const [QUICK_SECONDS, LONG_SECONDS] = [3, 300];
const STATES = ["ready", "in_flight", "waiting", "processed", "dead"];
/** These come from a group of dead letters. */
const CAUSE = ["original_queue", "dead_reason", "last_error", "no_last_error"];
const FILTERS = ["state", "consumer", "correlation", "id", "where", ...CAUSE];

/** @param {Session} session @param {boolean} hasConsumers @returns {Column<Message>[]} */
const columns = (session, hasConsumers) => [
  { title: "Enqueued", style: "tight", cell: (message) => moment(message.enqueued_at) },
  { title: "State", cell: (message) => stateBadge(message.state) },
  ...(hasConsumers ? [{ title: "Subscriber", style: "optional tight", cell: (/** @type {Message} */ message) => message.consumer }] : []),
  {
    title: "Body", style: "clipped",
    cell: (message) => button(bodyText(message).slice(0, 200).trim() || "(empty)", () => openMessage(session, message), { style: "opener" }),
  },
  { title: "Correlation", style: "optional tight", cell: (message) => message.correlation ?? muted("–") },
  { title: "Priority", style: "number optional", cell: (message) => amount(message.priority) },
  { title: "Attempts", style: "number optional", cell: (message) => amount(message.attempts, "warn") },
];

/** @param {Visit} visit @param {Queue} queue */
export function messagesTab({ session, params, signal }, queue) {
  const hasConsumers = queue.multi_consumer && !queue.exception;
  // A grant on a subscriber allows no dead letters, and no filter on what is stored.
  const granted = grantedSubscribers(session, queue.name);
  const seesAll = granted.length === 0;
  if (!seesAll && !params.has("consumer")) params.set("consumer", granted[0]);
  const states = STATES.filter((state) => seesAll || state !== "dead");
  const consumers = seesAll ? [["", "All"], ...queue.subscribers.map(({ name }) => [name, name])] : granted.map((name) => [name, name]);
  const controls = {
    state: select([["", "Ready or in flight"], ...states.map((state) => [state, words(state)])], params.get("state")),
    consumer: select(consumers, params.get("consumer")),
    correlation: input({ value: params.get("correlation"), placeholder: "order-%" }),
    id: input({ value: params.get("id") }),
    where: input({ type: "search", class: "mono", value: params.get("where"), placeholder: "tab.user_data.total > 100" }),
  };
  let [seconds, search] = [QUICK_SECONDS, new AbortController()];

  /** @param {Record<string, string>} changes */
  function change(changes, timeLimit = seconds) {
    seconds = timeLimit;
    remember(params, changes);
    list.reload();
  }
  function apply() {
    const values = Object.entries(controls).map(([name, control]) => [name, control.value.trim()]);
    change({ ...Object.fromEntries(values), offset: "" }, QUICK_SECONDS);
  }
  function load() {
    search.abort();
    search = new AbortController();
    const chosen = Object.fromEntries([...FILTERS, "offset"].map((name) => [name, params.get(name)]));
    return browse(queue.name, { ...chosen, count: PAGE, time_limit: seconds }, AbortSignal.any([signal, search.signal]));
  }
  /** @param {MessagePage} page @returns {Child} */
  function draw({ messages, next_offset, timed_out }) {
    const isFiltered = FILTERS.some((name) => params.has(name));
    const page = { offset: Number(params.get("offset")), shown: messages.length, size: PAGE, next: next_offset };
    return [
      timed_out && notice("warn", `The search stopped after ${seconds} seconds, so more messages may match.`,
        button("Search longer", () => change({}, LONG_SECONDS))),
      messages.length > 0
        ? table(columns(session, hasConsumers), messages)
        : !timed_out && empty(isFiltered ? "No message matches" : "No messages are ready or in flight", "Try another state, or other filters."),
      pager(page, (offset) => change({ offset: String(offset) })),
    ];
  }

  const list = live(signal, null, load, draw);
  controls.state.onchange = controls.consumer.onchange = apply;
  const reason = params.get("dead_reason");
  return {
    content: h("section", { class: "card", "aria-label": "Messages" },
      form("filters", apply,
        field("State", controls.state),
        hasConsumers && field("Subscriber", controls.consumer),
        seesAll && field("Condition", controls.where, "wide"),
        seesAll && field("Correlation", controls.correlation),
        field("Message id", controls.id),
        h("button", {}, "Search")),
      reason && notice("info", ["Only the dead letters of one group: ", h("strong", {}, params.get("last_error") ?? words(reason))],
        link(queueHref(queue.name, "messages", { state: "dead" }), "Show all")),
      list.element),
  };
}

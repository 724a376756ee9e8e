// The routing as trees: from each source to its queue, and from each queue through its subscribers to wherever they forward.

import { count, plural } from "../format.js";
import { queueHref } from "../ui/parts.js";
import { recurringState } from "./recurring.js";
import { mayBrowse } from "./rights.js";

const MAX_SUBSCRIBERS = 40;

/** @typedef {{queues: QueueRow[], unreachable: UnreachableQueue[], subscribers: Subscriber[], links: Link[], transforms: Transform[], routes: Propagation[], sources: Source[], recurring: Recurring[]}} Routing */

/** `QUEUE[:CONSUMER][@LINK]`. @param {string} address */
function target(address) {
  const [local, link] = address.split("@");
  return { local, link, queue: local.split(":")[0] };
}

/** @param {string | undefined} state @returns {Tone | undefined} */
const toneOf = (state) => (state === "failing" || state === "unreachable" ? "bad" : state === "unattended" || state === "disabled" ? "warn" : undefined);

/** @param {{retrying: number | null, dead: number | null}} counts */
const failures = ({ retrying, dead }) => [retrying && `${count(retrying)} retrying`, dead && `${count(dead)} dead`].filter(Boolean);

/**
 * What is wrong with a forward, and where to look. Its messages can fail one by one while it runs.
 * @param {Propagation} route @returns {{state: string, detail: string, href: string, tone?: Tone} | null}
 */
function troubleOf(route) {
  const { queue, state, last_error, retrying, dead } = route;
  if (state === "failing") return { state, detail: last_error ?? "Its messages wait", href: "#/propagation", tone: "bad" };
  if (retrying || dead) {
    return { state: retrying ? "failing" : "has failed", detail: failures(route).join(", "), href: queueHref(queue, retrying ? "retrying" : "dead"), tone: "bad" };
  }
  return state === "running" ? null : { state, detail: "Its messages wait", href: "#/propagation", tone: toneOf(state) };
}

/** @param {Session} session @param {Routing} routing @returns {RouteNode[]} */
export function trees(session, { queues, unreachable, subscribers, links, transforms, routes, sources, recurring }) {
  const byName = new Map(queues.map((queue) => [queue.name.toLowerCase(), queue]));
  const byQueue = Map.groupBy(subscribers, ({ queue }) => queue.toLowerCase());
  const drawn = new Set();

  /** A queue's subscribers are drawn once, which also ends a circle. @param {string} name @returns {RouteNode} */
  function queueNode(name) {
    const key = name.toLowerCase();
    const [queue, own] = [byName.get(key), byQueue.get(key) ?? []];
    const down = unreachable.find((it) => it.name.toLowerCase() === key);
    if (down) return { kind: "queue", name: down.name, detail: `Node ${down.node} is down`, tone: "bad", children: [] };
    if (!queue) return { kind: "queue", name, detail: "Missing, or not yours to see", tone: "warn", children: [] };
    const node = { kind: /** @type {const} */ ("queue"), name: queue.name, href: queueHref(queue.name) };
    if (drawn.has(key) && own.length) return { ...node, detail: "Goes on as drawn before", children: [] };
    drawn.add(key);
    const children = own.slice(0, MAX_SUBSCRIBERS).map(subscriberNode);
    if (own.length > children.length) {
      children.push({ ...node, kind: "more", name: plural(own.length - children.length, "more subscriber"), detail: "See the queue", children: [] });
    }
    return { ...node, detail: [`${count(queue.ready)} ready`, ...failures(queue)].join(", "), children };
  }

  /** @param {Subscriber} subscriber @returns {RouteNode[]} */
  function onward({ queue, name, forward_to }) {
    if (!forward_to) return [];
    const { local, link, queue: next } = target(forward_to);
    const route = routes.find((it) => it.queue === queue && it.subscriber === name);
    const trouble = route && troubleOf(route);
    if (!link) {
      // A forward within the database has no link to carry its state, so it gets a node when it has trouble.
      return [trouble ? { ...trouble, kind: "link", name: `Forward ${trouble.state}`, children: [queueNode(next)] } : queueNode(next)];
    }
    return [{
      kind: "link", name: link, href: trouble?.href ?? (route && "#/propagation"), tone: trouble?.tone,
      detail: route ? `Link, ${trouble?.state ?? route.state}` : "Link",
      children: [{ kind: "remote", name: local, detail: links.find((it) => it.name === link)?.address ?? "In another database", children: [] }],
    }];
  }

  /** @param {string | null} transform @param {string} queue @param {RouteNode[]} children @returns {RouteNode[]} */
  function through(transform, queue, children) {
    if (!transform) return children;
    const steps = transforms.find((it) => it.name === transform)?.steps;
    const href = steps && `#/try?${new URLSearchParams({ queue, transform })}`;
    return [{ kind: "transform", name: transform, detail: steps?.join(" → ") || "Transformation", href, children }];
  }

  /** @param {Source} source @returns {RouteNode} */
  function sourceNode({ name, from, to, transform, state }) {
    const children = through(transform, to, [queueNode(to)]);
    return { kind: "source", name, detail: `${from}, ${state}`, href: "#/propagation", tone: toneOf(state), children };
  }

  /** @param {Recurring} it @returns {RouteNode} */
  function recurringNode(it) {
    const [state, tone] = recurringState(it);
    const detail = `Recurring ${it.cron}, ${state.toLowerCase()}`;
    return { kind: "source", name: it.name, detail, href: "#/recurring", tone: tone === "good" ? undefined : tone, children: [queueNode(it.queue)] };
  }

  /** @param {Subscriber} subscriber @returns {RouteNode} */
  function subscriberNode(subscriber) {
    const { queue, name, transform } = subscriber;
    const children = through(transform, queue, onward(subscriber));
    const detail = subscriber.rule?.replaceAll("tab.user_data.", "") ?? subscriber.selector ?? "Every message";
    const home = byName.get(queue.toLowerCase());
    const href = home && mayBrowse(session, home, name) ? queueHref(queue, "messages", { consumer: name }) : undefined;
    return { kind: "subscriber", name, detail, href, children };
  }

  const local = subscribers.flatMap(({ forward_to }) => (forward_to && !target(forward_to).link ? [target(forward_to).queue.toLowerCase()] : []));
  const fed = new Set(local);
  const unfedFirst = [...byQueue.keys()].sort((a, b) => Number(fed.has(a)) - Number(fed.has(b)));
  return [...sources.map(sourceNode), ...recurring.map(recurringNode), ...unfedFirst.flatMap((key) => (drawn.has(key) ? [] : [queueNode(key)]))];
}

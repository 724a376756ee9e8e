// Calls to the server, which is one folder up from the console.

/** In session storage, which ends with the tab. */
const LOGIN = "aq.login";
/** A read is given up after this many milliseconds, so that one on a dead connection is made again. */
const READ_TIME = 120_000;

export class ApiError extends Error {
  /** @param {number} status @param {string} cause @param {number} [position] @param {string} [kind] */
  constructor(status, cause, position, kind) {
    super(cause);
    this.status = status;
    this.position = position;
    this.kind = kind;
  }
}

/** @param {string} name @param {string} password */
export function rememberLogin(name, password) {
  const bytes = new TextEncoder().encode(`${name}:${password}`);
  sessionStorage.setItem(LOGIN, `Basic ${btoa(String.fromCharCode(...bytes))}`);
}

export const hasLogin = () => sessionStorage.getItem(LOGIN) !== null;

export function forgetLogin() {
  sessionStorage.removeItem(LOGIN);
}

/** A query string of the values that are set. @param {Params} params */
export function query(params) {
  const set = Object.entries(params).filter(([, value]) => value != null && value !== false);
  return set.length ? `?${new URLSearchParams(set.map(([name, value]) => [name, String(value)]))}` : "";
}

/** The path of a queue, in the API and in the console. @param {string} queue */
export function queuePath(queue) {
  return `queues/${encodeURIComponent(queue)}`;
}

/**
 * Gives the answer's text.
 * @param {string} method
 * @param {string} path
 * @param {{params?: Params, body?: string, type?: string, key?: string, signal?: AbortSignal}} options
 */
export async function send(method, path, { params = {}, body, type = "application/json", key, signal } = {}) {
  const headers = new Headers({ "x-requested-with": "aq-console", "content-type": type });
  const login = sessionStorage.getItem(LOGIN);
  if (login) headers.set("authorization", login);
  if (key) headers.set("idempotency-key", key);
  const mayChange = method !== "GET" && !path.startsWith("test/");
  const doubt = mayChange ? " This may or may not have been done." : "";
  const unanswered = () => {
    throw new ApiError(0, `The server cannot be reached.${doubt}`);
  };
  const response = await fetch(`../api/${path}${query(params)}`, { method, headers, body, signal }).catch(unanswered);
  const text = await response.text().catch(unanswered);
  if (response.ok) return text;
  if (response.status === 401 && path !== "session") dispatchEvent(new Event("aq:login-ended"));
  // A proxy that gives up on the server does not know either what has become of the request.
  const isOurs = response.headers.get("content-type") === "application/json";
  const foreign = `The server answered ${response.status}.${response.status >= 500 ? doubt : ""}`;
  const { cause = foreign, position, kind } = isOurs ? JSON.parse(text) : {};
  throw new ApiError(response.status, cause, position, kind);
}

/** @template T @param {string} path @param {Params} [params] @returns {Promise<T>} */
export async function get(path, params) {
  return JSON.parse(await send("GET", path, { params, signal: AbortSignal.timeout(READ_TIME) }));
}

/** @template T @param {string} method @param {string} path @param {object} [json] @param {Params} [params] @returns {Promise<T>} */
export async function call(method, path, json, params) {
  return JSON.parse((await send(method, path, { params, body: json && JSON.stringify(json) })) || "{}");
}

/** @param {string} path @param {Params} [params] @returns {Promise<Record<string, number>>} */
export const post = (path, params) => call("POST", path, undefined, params);

/** @param {string} key */
export const isContent = (key) => key === "body" || key === "properties";

/** @param {string} a @param {string | null} [b] */
export const isSameName = (a, b) => a.toLowerCase() === b?.toLowerCase();

/** The subscribers to which the user is held in a queue. None means that no such grant limits it. @param {Session} session @param {string} queue */
export function grantedSubscribers(session, queue) {
  return session.subscribers.filter((it) => isSameName(it.queue, queue)).map(({ name }) => name);
}

// A real server on a database of its own, and a real browser. `scripts/test-http` names both programs.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { after, test } from "node:test";
import { chromium } from "playwright-core";

export const PASSWORD = "pass:wörd";
const PATIENCE = 120_000;
const { AQCTL, CHROMIUM } = process.env;
assert(AQCTL && CHROMIUM, "AQCTL and CHROMIUM must name the programs: run scripts/test-http");

const folder = mkdtempSync(join(tmpdir(), "aq-console-"));
const options = { cwd: folder, env: { AQ_URL: "sqlite:test.db", AQ_USER_PASSWORD: PASSWORD } };

/** What `aqctl --json` prints. */
export function aqctl(...words) {
  const printed = execFileSync(AQCTL, ["--json", ...words], { ...options, encoding: "utf8" });
  return printed.split("\n").filter(Boolean).map((line) => JSON.parse(line));
}

/** A process that ends with the tests. */
export function background(...words) {
  const child = spawn(AQCTL, words, { ...options, stdio: ["ignore", "pipe", "ignore"] });
  process.on("exit", () => child.kill("SIGKILL"));
  return child;
}

/** Starts a server on a database that has no users, and gives what it prints. */
export async function serveWithoutUsers() {
  const child = background("--url", "sqlite:no-users.db", "serve", "--http", "0");
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
  const lastWord = async () => (await lines.next()).value.split(" ").at(-1);
  return { address: await lastWord(), token: await lastWord(), link: await lastWord(), stop: () => child.kill("SIGKILL") };
}

aqctl("user", "add", "boss", "--admin");
const server = background("serve", "--http", "0", "--no-notifications");
const [greeting] = await once(createInterface(server.stdout), "line");
export const origin = greeting.replace("http listening on ", "");
const browser = await chromium.launch({ executablePath: CHROMIUM, timeout: PATIENCE, args: ["--disable-gpu", "--disable-quic"] });

after(async () => {
  await browser.close();
  server.kill("SIGKILL");
  await once(server, "exit");
  rmSync(folder, { recursive: true });
});

export async function api(method, path, json) {
  const headers = { authorization: `Basic ${Buffer.from(`boss:${PASSWORD}`).toString("base64")}`, "content-type": "application/json", connection: "close" };
  const body = typeof json === "object" ? JSON.stringify(json) : json;
  const response = await fetch(`${origin}/api/${path}`, { method, headers, body });
  const text = await response.text();
  assert(response.ok, text);
  return text && JSON.parse(text);
}

export const send = (queue, bodies) => api("POST", `queues/${queue}/batch`, { messages: bodies.map((body) => ({ body })) });

export async function reject(queue, query, reason) {
  const taken = await api("POST", `queues/${queue}/dequeue?lease_time=3600&${query}`);
  await api("POST", `queues/${queue}/reject`, { receipts: taken.map(({ receipt }) => receipt), reason });
}

export async function logIn(page, user, password = PASSWORD) {
  await page.getByLabel("User").fill(user);
  await page.getByLabel("Password").fill(password);
  await page.keyboard.press("Enter");
}

/** A test that starts at the overview, and fails if the page meets an error or asks for anything outside its own origin. */
export function walk(name, { user = "boss", ...settings }, steps) {
  test(name, async () => {
    const context = await browser.newContext(settings);
    context.setDefaultTimeout(PATIENCE);
    const [page, faults] = [await context.newPage(), []];
    page.on("pageerror", (error) => faults.push(error.message));
    page.on("console", (line) => line.type() === "error" && !line.text().startsWith("Failed to load") && faults.push(line.text()));
    page.on("request", (request) => request.isNavigationRequest() || request.url().startsWith(`${new URL(request.frame().url()).origin}/`) || faults.push(request.url()));
    try {
      await page.goto(origin);
      if (user) {
        await logIn(page, user);
        await page.getByRole("heading", { name: "Overview" }).waitFor();
      }
      await steps(page, (address) => page.goto(`${origin}/console/#/${address}`));
    } finally {
      await context.close();
      assert.deepEqual(faults, []);
    }
  });
}

export const press = (within, name) => within.getByRole("button", { name, exact: true }).click();
export const follow = (within, name) => within.getByRole("link", { name, exact: true }).click();
export const sees = (within, text) => within.getByText(text).first().waitFor();

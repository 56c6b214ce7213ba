import { readFile } from "node:fs/promises";
import { join } from "node:path";
import type { BrowserContext, Page } from "playwright-core";
import { expect } from "vitest";
import { launchProfile } from "../support/chromium.js";
import { inRepository, newDirectory, pass, run, type Shop, test } from "./harness.js";

const SHIPPED = { item: "tea", quantity: 1, status: "shipped" };

async function open(context: BrowserContext, shop: Shop): Promise<Page> {
  const page = await context.newPage();
  await page.goto(shop.url);
  await page.getByLabel("Order Green tea").waitFor();
  return page;
}

const press = (page: Page, name: string) => page.getByRole("button", { name }).click();
const flip = (page: Page, name: string) => page.getByRole("switch", { name }).click();
const shows = (page: Page, text: string) => page.getByText(text).first().waitFor();
const status = (page: Page, text: string) => expect.poll(() => page.textContent("output")).toBe(text);
const orders = (page: Page) => page.locator(".orders li");
const workerReady = (page: Page) => page.evaluate(() => navigator.serviceWorker.ready.then(() => {}));

async function type(page: Page, label: string, text: string): Promise<void> {
  await page.getByLabel(label).fill(text);
  await page.getByLabel(label).press("Enter");
}

/** Lets writes commit, and keeps their answers from the browser. Resolves after the first. */
const withholdAnswers = (shop: Shop) =>
  new Promise((resolve) => {
    shop.onWrite = ({ forward }) => forward().then(resolve);
  });

/** The page has nothing left to send, and one order went all the way under one key. */
async function shippedOnce(page: Page, shop: Shop): Promise<void> {
  await status(page, "All saved");
  await shop.until("orders", [SHIPPED]);
  await expect.poll(() => orders(page).allTextContents()).toEqual(["#11 × teashipped"]);
  expect(await shop.activity()).toMatchObject([{ type: "OrderPlaced" }]);
  expect(new Set(shop.keys).size).toBe(1);
}

test("the committed bundle is fresh; if not, run: npm run build:shop", async () => {
  const built = join(await newDirectory(), "shop.bundle.js");
  await run("npm", ["run", "build:shop", "--", `--outfile=${built}`], { cwd: inRepository("web") });
  const committed = await readFile(inRepository("examples/shop/page/shop.bundle.js"));
  expect(committed.equals(await readFile(built))).toBe(true);
  expect(committed.includes(inRepository(""))).toBe(false);
});

test("by keyboard on a phone, a write passes all five stages, and text stays text", async ({
  context,
  shop,
}) => {
  const origins = new Set<string>();
  context.on("request", (request) => origins.add(new URL(request.url()).origin));
  const page = await open(context, shop);
  await page.setViewportSize({ width: 360, height: 740 });
  await page.keyboard.press("Tab");
  await page.keyboard.press("Enter");
  await shippedOnce(page, shop);
  await expect.poll(() => page.getByLabel("Order 1 × tea").locator(".done").count()).toBe(5);
  await shows(page, "the duplicate is ignored; rows written: 1");

  const markup = `<img src=x><b>${"long".repeat(40)}`;
  await type(page, "Comment on Green tea", markup);
  await shop.until("comments", [{ text: markup }]);
  await expect.poll(() => page.locator(".comments li").allTextContents()).toEqual([`demo ${markup}`]);
  expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBe(360);
  expect([...origins]).toEqual([shop.url]);
});

test("offline, writes show at once and survive a reload, and a note gets its order's id", async ({
  context,
  shop,
}) => {
  const page = await open(context, shop);
  await workerReady(page);
  await context.setOffline(true);
  await press(page, "Order Green tea");
  await type(page, "Delivery note for tea", "Ring twice");
  await press(page, "Like Hot cocoa");
  await status(page, "Offline · 3 waiting");
  await page.reload();
  await status(page, "Offline · 3 waiting");
  expect(await page.getByLabel("Delivery note for tea").inputValue()).toBe("Ring twice");
  expect(await page.getByLabel("Like Hot cocoa").getAttribute("aria-pressed")).toBe("true");
  expect(shop.keys).toEqual([]);

  await context.setOffline(false);
  await status(page, "All saved");
  await shop.until("orders", [{ ...SHIPPED, note: "Ring twice" }]);
  await shop.until("products", [{ likes: 0 }, { likes: 0 }, { likes: 1 }]);
});

test("a reload in the middle of a request orders once", async ({ context, shop }) => {
  const page = await open(context, shop);
  const committed = withholdAnswers(shop);
  await press(page, "Order Green tea");
  await committed;
  await page.reload();
  await status(page, "1 waiting");
  shop.onWrite = pass;
  await shippedOnce(page, shop);
  expect(shop.keys.length).toBeGreaterThan(1);
});

test("a browser that is killed in the middle of a request orders once", async ({ shop, onTestFinished }) => {
  const profile = await newDirectory();
  const doomed = await launchProfile(profile);
  onTestFinished(() => doomed.close());
  const cdp = await doomed.browser()?.newBrowserCDPSession();
  const processes = (await cdp?.send("SystemInfo.getProcessInfo"))?.processInfo;
  const leader = processes?.find(({ type }) => type === "browser")?.id;
  if (!leader) throw new Error("Chromium does not tell its process id");
  const committed = withholdAnswers(shop);
  await press(await open(doomed, shop), "Order Green tea");
  await committed;
  const gone = doomed.waitForEvent("close");
  process.kill(-leader, "SIGKILL");
  await gone;

  shop.onWrite = pass;
  const context = await launchProfile(profile);
  onTestFinished(() => context.close());
  await shippedOnce(await open(context, shop), shop);
  expect(shop.keys.length).toBeGreaterThan(1);
});

test("three tabs share one queue, which outlives the tab that began it", async ({ context, shop }) => {
  const tabs = [await open(context, shop), await open(context, shop), await open(context, shop)];
  void withholdAnswers(shop);
  for (const [index, tab] of tabs.entries()) {
    await type(tab, "Comment on Green tea", `from ${index}`);
    for (const other of tabs) await status(other, `${index + 1} waiting`);
  }
  await tabs.shift()?.close();
  shop.onWrite = pass;
  const texts = ["from 0", "from 1", "from 2"];
  for (const tab of tabs) {
    await status(tab, "All saved");
    expect(await tab.locator(".comments li").allTextContents()).toEqual(texts.map((text) => `demo ${text}`));
  }
  await shop.until(
    "comments",
    texts.map((text) => ({ text })),
  );
});

test("Background Sync sends the order with the page closed", async ({ shop, onTestFinished }) => {
  const context = await launchProfile(await newDirectory());
  onTestFinished(() => context.close());
  const page = await open(context, shop);
  await workerReady(page);
  let workerTries = 0;
  // The page's attempt hangs, and the worker's fail.
  shop.onWrite = ({ request, response }) => {
    if (!request.headers.referer?.endsWith(".js")) return;
    workerTries++;
    response.writeHead(503).end();
  };
  await press(page, "Order Green tea");
  const tags = () => page.evaluate("navigator.serviceWorker.ready.then(({ sync }) => sync.getTags())");
  await expect.poll(tags).toEqual(["handoff:shop"]);
  await page.close();
  await expect.poll(() => workerTries).toBeGreaterThan(0);
  expect(await shop.rows("orders")).toEqual([]);
  shop.onWrite = pass;
  await shop.until("orders", [SHIPPED]);
});

test.for([
  { name: "Offline", told: "no answer; retrying with the same key", rows: [] },
  { name: "Lost responses", told: "the stored answer is replayed, but the answer is lost", rows: [{}] },
  { name: "500s", told: "got 500; retrying with the same key", rows: [] },
])("the switch $name holds an order through a reload", async ({ name, told, rows }, { context, shop }) => {
  const page = await open(context, shop);
  await flip(page, name);
  await press(page, "Order Green tea");
  await shows(page, told);
  await page.reload();
  await shows(page, "1 waiting");
  await expect.poll(() => orders(page).count()).toBe(1);
  expect(await shop.rows("orders")).toMatchObject(rows);
  await flip(page, name);
  await shippedOnce(page, shop);
});

test("the switch Expired login pauses until the user signs in", async ({ context, shop }) => {
  const page = await open(context, shop);
  await flip(page, "Expired login");
  await press(page, "Order Green tea");
  await status(page, "Signed out · 1 waiting");
  expect(await shop.rows("orders")).toEqual([]);
  await press(page, "Sign in again");
  await shippedOnce(page, shop);
});

test("the switch Conflicting edit lets the user choose", async ({ context, shop }) => {
  const page = await open(context, shop);
  await press(page, "Order Green tea");
  await shippedOnce(page, shop);
  for (const [choice, note] of [
    ["Keep mine", "Keep mine"],
    ["Keep theirs", "Leave it with the neighbour"],
  ] as const) {
    await page.getByRole("switch", { name: "Conflicting edit", checked: false }).click();
    await type(page, "Delivery note for tea", choice);
    await shows(page, "Someone changed this note to “Leave it with the neighbour”");
    await press(page, choice);
    await status(page, "All saved");
    await shop.until("orders", [{ note }]);
    await expect.poll(() => page.getByLabel("Delivery note for tea").inputValue()).toBe(note);
  }
});

test("the dashboard does without its optional parts, but not without the required one", async ({
  context,
  shop,
}) => {
  const page = await open(context, shop);
  await flip(page, "Slow dashboard");
  await shows(page, "The bestseller took too long");
  expect(await page.locator("dd").first().textContent()).toBe("0");
  await flip(page, "500s");
  await shows(page, "The last event failed to load");
  await flip(page, "Offline");
  await shows(page, "The totals cannot be loaded");
});

test.for([true, false])(
  "the look-up settles an unknown outcome; applied: %s",
  async (applied, { browser, shop, onTestFinished }) => {
    // A worker would have a clock of its own.
    const context = await browser.newContext({ serviceWorkers: "block" });
    onTestFinished(() => context.close());
    const page = await open(context, shop);
    const fault = applied ? "Lost responses" : "500s";
    await flip(page, fault);
    await press(page, "Order Green tea");
    await shows(page, "retrying with the same key");
    await page.clock.setFixedTime(Date.now() + 31 * 86_400_000);
    await shows(page, "was sent long ago");
    await flip(page, fault);
    const sent = shop.keys.length;
    await press(page, "Check");
    if (!applied) {
      await shows(page, "the server has no record");
      await press(page, "Retry");
    }
    await shippedOnce(page, shop);
    expect(shop.keys.length > sent).toBe(!applied);
  },
);

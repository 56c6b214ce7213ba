import { fileURLToPath } from "node:url";
import type { Browser, BrowserContext, Page } from "playwright-core";
import { test as base, expect } from "vitest";
import type { OutboxOptions } from "../../src/index.js";
import type {} from "../page/page.js";
import { bundle, launch } from "./chromium.js";
import { type Server, startServer } from "./server.js";

export type Options = Pick<OutboxOptions, "user" | "timeout" | "backoff" | "concurrency" | "limits">;

/** Backoff that no test outlasts, so that only a trigger causes another attempt. */
export const SLOW = { backoff: { base: 3_600_000, max: 3_600_000 } };

const script = (name: string) => bundle(fileURLToPath(new URL(`../page/${name}`, import.meta.url)));

interface Fixtures {
  browser: Browser;
  scripts: Record<string, string>;
  server: Server;
  context: BrowserContext;
  /** Opens a tab and starts an outbox in it, unless `options` is `null`. */
  tab(options?: Options | null, url?: string): Promise<Page>;
}

export const test = base.extend<Fixtures>({
  browser: [
    // biome-ignore lint/correctness/noEmptyPattern: Vitest reads a fixture's dependencies from this pattern.
    async ({}, use) => {
      const browser = await launch();
      await use(browser);
      await browser.close();
    },
    { scope: "file" },
  ],
  scripts: [
    // biome-ignore lint/correctness/noEmptyPattern: as above.
    async ({}, use) => use({ "/page.js": await script("page.ts"), "/sw.js": await script("sw.ts") }),
    { scope: "file" },
  ],
  server: async ({ scripts }, use) => {
    const server = await startServer(scripts);
    await use(server);
    server.close();
  },
  context: async ({ browser }, use) => {
    const context = await browser.newContext();
    const uncaught: Error[] = [];
    context.on("weberror", (error) => uncaught.push(error.error()));
    await use(context);
    await context.close();
    expect(uncaught).toEqual([]);
  },
  tab: ({ context, server }, use) => use((options = {}, url = server.url) => openTab(context, url, options)),
});

export async function openTab(
  context: BrowserContext,
  url: string,
  options: Options | null = {},
): Promise<Page> {
  const page = await context.newPage();
  await page.goto(url);
  if (options) await page.evaluate((given) => start(given), options);
  return page;
}

export async function reload(page: Page, options: Options = {}): Promise<void> {
  await page.reload();
  await page.evaluate((given) => start(given), options);
}

export const list = (page: Page) => page.evaluate(() => outbox.list());
export const status = (page: Page) => page.evaluate(() => outbox.status());

/** Enqueues a note, and returns its id. */
export const write = (page: Page, text: string, on?: string) =>
  page.evaluate(async (payload) => (await outbox.enqueue(commands.note, payload)).id, { text, on });

export const untilList = (page: Page, expected: object[]) =>
  expect.poll(() => list(page)).toMatchObject(expected);
export const untilEmpty = (page: Page) => untilList(page, []);
export const untilWrites = (server: Server, count: number) =>
  expect.poll(() => server.writes.length).toBeGreaterThanOrEqual(count);
export const texts = (server: Server): string[] => server.bodies().map(({ text }) => text);

/** Sends a command of another entity all the way, which shows that the sender has had its chance at the rest. */
export async function passBy(page: Page): Promise<void> {
  await page.evaluate((id) => outbox.confirmed(id), await write(page, "passer-by", "elsewhere"));
}

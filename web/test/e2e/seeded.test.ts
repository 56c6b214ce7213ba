import type { Page } from "playwright-core";
import { expect } from "vitest";
import { refOf } from "../../src/record.js";
import { bundle } from "../support/chromium.js";
import { inRepository, type Passage, pass, test } from "./harness.js";
import type {} from "./seeded-page.js";

const SEED = Number(process.env.SEED ?? 1);
const COMMANDS = 1000;
const BATCH = 25;
const PRODUCTS = ["tea", "coffee", "cocoa"];

function seeded(seed: number) {
  let state = seed;
  return (below: number) => {
    state = (state * 48_271) % 2_147_483_647;
    return state % below;
  };
}

/** The commands, and for each entity what they must write, in order. */
function plan(random: (below: number) => number) {
  const expected: Record<string, unknown[]> = {};
  const orders: string[] = [];
  const commands = Array.from({ length: COMMANDS }, (_, index) => {
    const id = `c${index}`;
    const product = PRODUCTS[random(PRODUCTS.length)];
    const kind = orders.length ? random(100) : 0;
    const add = (entity: string, value: unknown, type: string, payload: object) => {
      expected[entity] = [...(expected[entity] ?? []), value];
      return { id, type, payload };
    };
    if (kind < 25) {
      orders.push(id);
      return add(id, id, "place-order", { item: product, quantity: 1, token: id });
    }
    if (kind < 33) return add(`CommentAdded ${product}`, id, "add-comment", { product, text: id, token: id });
    const liked = random(2) === 1;
    if (kind < 40) return add(`LikeSet ${product}`, liked, "set-like", { product, liked });
    const order = orders.at(-1 - random(Math.min(orders.length, 20))) as string;
    const was = expected[order]?.slice(1).at(-1) ?? "";
    return add(order, id, "set-note", { order: refOf(order), note: id, was });
  });
  return { commands, expected, orders };
}

const FAULTS: Record<string, (passage: Passage) => unknown> = {
  "cut before": ({ response }) => response.destroy(),
  "500 before": ({ response }) => response.writeHead(500).end(),
  "429": ({ response }) => response.writeHead(429).end(),
  "login page": ({ response }) => response.end("<h1>Sign in to the Wi-Fi</h1>"),
  "cut after": ({ forward, response }) => forward().then(() => response.destroy()),
  "502 after": ({ forward, response }) => forward().then(() => response.writeHead(502).end()),
  "sent twice": (passage) => Promise.all([passage.forward(), pass(passage)]),
};

test(`seed ${SEED}: 1,000 commands under faults are applied once, each entity in order`, {
  timeout: 400_000,
}, async ({ context, shop }) => {
  const random = seeded(SEED);
  const { commands, expected, orders } = plan(random);
  const chance = seeded(SEED + 1);
  const injected = new Set<string>();
  shop.onWrite = (passage) => {
    const [name, fault] = Object.entries(FAULTS)[chance(25)] ?? ["none", pass];
    injected.add(name);
    return fault(passage);
  };
  shop.files["/seeded"] =
    `<meta charset="utf-8"><script>${await bundle(inRepository("web/test/e2e/seeded-page.ts"))}</script>`;
  const tabs = [await context.newPage(), await context.newPage(), await context.newPage()];
  for (const tab of tabs) await tab.goto(`${shop.url}/seeded`);

  for (let at = 0; at < COMMANDS; at += BATCH) {
    const tab = tabs[random(tabs.length)] as Page;
    const upset = random(6);
    if (upset === 0) await context.setOffline(true);
    await tab.evaluate((batch) => shopDriver.enqueue(batch), commands.slice(at, at + BATCH));
    if (upset === 0) await context.setOffline(false);
    if (upset === 1) await tab.reload();
    if (at === COMMANDS / 2) await shop.crash();
  }
  const patiently = { timeout: 180_000, interval: 200 };
  for (const tab of tabs) {
    const status = () => tab.evaluate(() => shopDriver.status());
    await expect.poll(status, patiently).toSatisfy((it) => it.stuck > 0 || (it.ready && !it.pending));
    expect(await status()).toMatchObject({ pending: 0, stuck: 0 });
  }
  expect(injected.size).toBe(Object.keys(FAULTS).length + 1);

  // What the API wrote.
  const placed = await shop.rows<{ id: number; token: string; note?: string }>("orders");
  expect(placed.map(({ token }) => token).sort()).toEqual(orders.toSorted());
  for (const { token, note } of placed) expect(note ?? token).toBe(expected[token]?.at(-1));
  const comments = await shop.rows<{ product: string; token: string }>("comments");
  for (const product of PRODUCTS) {
    const tokens = comments.filter((it) => it.product === product).map(({ token }) => token);
    expect(tokens).toEqual(expected[`CommentAdded ${product}`]);
  }

  // What the consumer wrote, behind the relay and its flaky webhook.
  await expect.poll(async () => (await shop.activity()).length, patiently).toBeGreaterThanOrEqual(COMMANDS);
  const tokenOf = new Map(placed.map(({ id, token }) => [`${id}`, token]));
  const applied: Record<string, unknown[]> = {};
  for (const { type, subject, data } of await shop.activity()) {
    const entity = tokenOf.get(subject) ?? `${type} ${subject}`;
    applied[entity] = [...(applied[entity] ?? []), data.token ?? data.note ?? data.liked];
  }
  expect(applied).toEqual(expected);
  expect(await shop.rows("totals")).toEqual({ orders: orders.length, shipped: orders.length });
});

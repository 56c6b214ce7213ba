import type { Page } from "playwright-core";
import { expect } from "vitest";
import { launchProfile } from "./support/chromium.js";
import { openTab, reload, SLOW, test, texts, untilEmpty, untilList, write } from "./support/fixtures.js";
import { hang, later } from "./support/server.js";

const untilText = (page: Page, id: string, text: string) =>
  expect.poll(() => page.textContent(`#${id}`)).toBe(text);
const history = (page: Page) => page.evaluate(() => shown);

async function mount(page: Page, expected: string): Promise<Page> {
  await page.evaluate(() => lib.mount());
  await untilText(page, "notes", expected);
  return page;
}

test("under Strict Mode a click stores one command, and the hooks follow it", async ({ tab, server }) => {
  const answer = later();
  server.answer(answer.answer);
  const page = await mount(await tab({ limits: { commands: 1 } }), "");
  await page.click("#add");
  await untilText(page, "status", "1 pending, 0 stuck");
  await untilText(page, "commands", "clicked");
  await untilText(page, "plain", "fixed,clicked");
  await untilText(page, "form", "idle");
  await page.click("#add");
  await expect.poll(() => page.textContent("#form")).toContain("limits.commands");
  answer.give({ status: 422 });
  await untilText(page, "status", "0 pending, 1 stuck");
  expect(server.writes).toHaveLength(1);
});

test("an overlay survives a refetch and a reload from a persisted cache, and goes with a failure", async ({
  tab,
  server,
}) => {
  server.onRead = (_, index) => ({ json: [`v${index}`] });
  const refusal = later();
  server.answer({ status: 500 }, refusal.answer);
  const page = await mount(await tab(SLOW), "v0");
  await write(page, "mine");
  await untilList(page, [{ state: "pending", attempts: 1 }]);
  await page.evaluate(() => client.refetchQueries());
  await untilText(page, "notes", "v1,mine");
  const persisted = await page.evaluate(() => JSON.stringify(lib.tanstack.dehydrate(client)));
  await reload(page);
  await page.evaluate((json) => lib.mount(JSON.parse(json)), persisted);
  await untilText(page, "notes", "v1,mine");
  refusal.give({ status: 422 });
  await untilText(page, "notes", "v1");
});

test("the ack refetches without a flicker in every tab, and a late stale response does not win", async ({
  tab,
  server,
}) => {
  const [ack, stale, fresh] = [later(), later(), later()];
  server.answer(ack.answer);
  server.onRead = () => ({ json: ["old"] });
  const tabs = [await mount(await tab(), "old"), await mount(await tab(), "old")] as const;
  await write(tabs[0], "mine");
  server.onRead = () => stale.answer;
  for (const page of tabs) {
    await untilText(page, "notes", "old,mine");
    await page.evaluate(() => void client.refetchQueries());
  }
  await expect.poll(() => server.reads.length).toBe(4);
  server.onRead = () => fresh.answer;
  ack.give();
  for (const page of tabs) await untilEmpty(page);
  stale.give({ json: ["old"] });
  await expect.poll(() => server.reads.length).toBe(6);
  fresh.give({ json: ["old", "mine", "theirs"] });
  for (const page of tabs) {
    await untilText(page, "notes", "old,mine,theirs");
    expect(await history(page)).toEqual(["old", "old,mine", "old,mine,theirs"]);
  }
});

test("a first load that began before the ack is replaced, for those who await it too", async ({
  tab,
  server,
}) => {
  server.onRead = (_, index) => (index === 0 ? hang() : { json: ["mine"] });
  const page = await tab();
  await page.evaluate(() => lib.mount());
  await expect.poll(() => server.reads.length).toBe(1);
  const loaded = await page.evaluate(async () => {
    const load = client.fetchQuery({ queryKey: ["notes"] });
    await outbox.enqueue(commands.note, { text: "mine" });
    return load;
  });
  expect(loaded).toEqual(["mine"]);
});

test("a payment shows only once confirmed, and a create swaps its ref for the server id", async ({
  tab,
  server,
}) => {
  const ack = later();
  server.onWrite = () => ack.answer;
  const page = await mount(await tab(), "");
  await expect.poll(() => history(page)).toEqual([""]);
  server.onRead = hang;
  await page.evaluate(() => outbox.enqueue(commands.pay, { text: "paid" }));
  const { ref } = await page.evaluate(() => outbox.enqueue(commands.order, { text: "order" }));
  await untilText(page, "status", "2 pending, 0 stuck");
  await untilText(page, "notes", `#${ref}`);
  ack.give({ json: { id: 7 } });
  await expect
    .poll(async () => (await page.textContent("#notes"))?.split(",").sort())
    .toEqual(["#7", "paid"]);
});

test("a rule without apply invalidates the queries under its prefix", async ({ tab }) => {
  const page = await mount(await tab(), "");
  const invalidated = await page.evaluate(async () => {
    const keys = [["totals", 1], ["other"]];
    for (const key of keys) client.setQueryData(key, 0);
    await outbox.confirmed((await outbox.enqueue(commands.count, { by: 1 })).id);
    return keys.map((key) => client.getQueryState(key)?.isInvalidated);
  });
  expect(invalidated).toEqual([true, false]);
});

test("persisted paused mutations become one command each, however often they are resumed", async ({
  tab,
  server,
}) => {
  server.onWrite = () => ({ json: "done" });
  const page = await tab();
  const persisted = await page.evaluate(async () => {
    const { QueryClient, MutationObserver, onlineManager, dehydrate } = lib.tanstack;
    const before = new QueryClient();
    onlineManager.setOnline(false);
    const now = Date.now();
    Date.now = () => now;
    for (const text of ["twin", "twin", "other"]) {
      void new MutationObserver(before, {
        mutationKey: ["note"],
        mutationFn: async (_: object) => {},
      }).mutate({ text });
    }
    return JSON.stringify(dehydrate(before));
  });
  const resume = async () =>
    (await tab()).evaluate(async (json) => {
      const after = new lib.tanstack.QueryClient();
      after.setMutationDefaults(["note"], lib.outboxMutation(outbox, commands.note));
      lib.tanstack.hydrate(after, JSON.parse(json));
      await after.resumePausedMutations();
      return after
        .getMutationCache()
        .getAll()
        .map(({ state }) => state.data);
    }, persisted);
  for (const results of [...(await Promise.all([resume(), resume()])), await resume()]) {
    expect(results).toEqual(["done", "done", "done"]);
  }
  expect(server.keys()).toHaveLength(3);
});

test("a new mutation is stored while offline", async ({ tab, context }) => {
  const page = await tab(SLOW);
  await context.setOffline(true);
  await page.evaluate(() => {
    const { QueryClient, MutationObserver, onlineManager } = lib.tanstack;
    onlineManager.setOnline(false);
    void new MutationObserver(new QueryClient(), lib.outboxMutation(outbox, commands.note)).mutate({
      text: "a",
    });
  });
  await untilList(page, [{ payload: { text: "a" } }]);
});

test("the service worker drains the same queue with the page closed", async ({ server, onTestFinished }) => {
  const context = await launchProfile("");
  onTestFinished(() => context.close());

  server.onWrite = () => ({ status: 503 });
  const page = await openTab(context, server.url, SLOW);
  for (const text of ["a", "b"]) await write(page, text);
  await untilList(page, [{ state: "pending", attempts: 1 }, {}]);
  await page.evaluate(async () => {
    await navigator.serviceWorker.register("/sw.js");
    await navigator.serviceWorker.ready;
    lib.requestSync(outbox);
  });
  await expect
    .poll(() => server.writes.some(({ headers }) => headers.referer?.endsWith("/sw.js")))
    .toBe(true);
  await page.close();
  server.answer();
  await expect.poll(() => texts(server).at(-1)).toBe("b");
  expect(server.keys()).toHaveLength(2);
});

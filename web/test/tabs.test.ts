import type { Page } from "playwright-core";
import { expect } from "vitest";
import {
  list,
  passBy,
  reload,
  SLOW,
  status,
  test,
  texts,
  untilEmpty,
  untilList,
  untilWrites,
  write,
} from "./support/fixtures.js";
import { hang, later, problem } from "./support/server.js";

test("tabs share one queue and see each other's changes", async ({ tab, server }) => {
  const first = later();
  server.answer(first.answer);
  const [a, b] = [await tab(), await tab()];
  await write(a, "a");
  const id = await write(b, "b");
  await untilList(a, [{ state: "sending" }, { id }]);
  await a.evaluate((id) => outbox.edit(id, { text: "edited" }), id);
  await untilList(b, [{}, { payload: { text: "edited" } }]);
  first.give();
  await untilEmpty(a);
  await untilEmpty(b);
  expect([...new Set(texts(server))]).toEqual(["a", "edited"]);
});

test("another tab takes over from a frozen sender, whose late answer changes nothing", async ({
  tab,
  server,
  context,
}) => {
  const late = later();
  server.answer(late.answer);
  const frozen = await tab();
  await write(frozen, "a");
  await untilWrites(server, 1);
  const cdp = await context.newCDPSession(frozen);
  await cdp.send("Debugger.enable");
  const paused = new Promise((resolve) => cdp.once("Debugger.paused", resolve));
  await cdp.send("Debugger.pause");
  await paused;
  const other = await tab();
  await write(other, "b");
  await untilEmpty(other);
  late.give({ status: 500 });
  await cdp.send("Debugger.resume");
  await untilEmpty(frozen);
  await passBy(frozen);
  expect(texts(server)).toEqual(["a", "a", "b", "passer-by"]);
  expect(server.keys()).toHaveLength(3);
});

test("a tab that missed every message still keeps the order and sends nothing twice", async ({
  tab,
  server,
}) => {
  const first = later();
  server.answer(first.answer);
  const deaf = await tab(null);
  await deaf.evaluate(() => {
    Object.defineProperty(BroadcastChannel.prototype, "onmessage", { set() {} });
    return start();
  });
  await write(await tab(), "a");
  await untilWrites(server, 1);
  await write(deaf, "b");
  await untilList(deaf, [{ payload: { text: "a" } }, { attempts: 0 }]);
  first.give();
  await untilEmpty(deaf);
  expect([...new Set(texts(server))]).toEqual(["a", "b"]);
});

test("a tab can await a command that it enqueued again before it heard of it", async ({ tab, server }) => {
  const first = later();
  server.onWrite = () => first.answer;
  const deaf = await tab(null);
  await deaf.evaluate(() => {
    Object.defineProperty(BroadcastChannel.prototype, "onmessage", { set() {} });
    return start();
  });
  const enqueue = () => outbox.enqueue(commands.note, { text: "a" }, { id: "same" });
  await (await tab()).evaluate(enqueue);
  await deaf.evaluate(enqueue);
  expect(await list(deaf)).toMatchObject([{ id: "same" }]);
  first.give();
  expect(await deaf.evaluate(() => codeOf(outbox.confirmed("same")))).toBe("no error");
  expect(server.keys()).toHaveLength(1);
});

test("when two tabs rebase one command, one wins", async ({ tab, server }) => {
  const [early, late, rebased] = [later(), later(), later()];
  server.onWrite = ({ method }, index) =>
    [early, late][index]?.answer ?? (method === "PUT" ? rebased.answer : {});
  const tabs = [await tab(null), await tab(null)] as const;
  for (const page of tabs) {
    // Without heartbeats the second tab takes over while the first still waits.
    await page.evaluate(() => {
      const { postMessage } = BroadcastChannel.prototype;
      BroadcastChannel.prototype.postMessage = function (message) {
        if (typeof message !== "string") postMessage.call(this, message);
      };
      const rebase = (p: { text: string }) => ({ ...p, etag: `new${errors.push("rebased")}` });
      return start({ commands: [{ ...commands.rename, rebase }, commands.note] });
    });
  }
  await tabs[0].evaluate(() => outbox.enqueue(commands.rename, { text: "mine", etag: "old" }));
  await untilWrites(server, 2);
  early.give({ status: 412 });
  await untilWrites(server, 3);
  late.give({ status: 412 });
  await expect.poll(() => tabs[1].evaluate(() => errors)).toEqual(["rebased"]);
  await passBy(tabs[1]);
  rebased.give();
  for (const page of tabs) await untilEmpty(page);
  // The first try, one rebase and the passer-by.
  expect(server.keys()).toHaveLength(3);
});

test("tabs that coalesce and send at once lose and double nothing", async ({ tab, server }) => {
  const tabs = [await tab(), await tab(), await tab()];
  await Promise.all(
    tabs.map((page) =>
      page.evaluate(async () => {
        for (let i = 0; i < 50; i++) await outbox.enqueue(commands.count, { by: 1 });
      }),
    ),
  );
  for (const page of tabs) await untilEmpty(page);
  const applied = new Map(server.writes.map(({ key, body }) => [key, JSON.parse(`${body}`).by as number]));
  expect([...applied.values()].reduce((sum, by) => sum + by)).toBe(150);
});

test("when two tabs resolve one failure, the second is told", async ({ tab, server }) => {
  server.answer({ status: 422 }, { status: 422 });
  const [a, b] = [await tab(), await tab()];
  await write(a, "a");
  await untilList(b, [{ state: "failed" }]);
  const [seen] = await list(b);
  if (!seen) throw new Error("nothing is listed");
  await a.evaluate((command) => outbox.edit(command, { text: "first" }), seen);
  expect(await b.evaluate((command) => codeOf(outbox.edit(command, { text: "second" })), seen)).toBe(
    "changed",
  );
  await untilList(b, [{ payload: { text: "first" } }]);
});

test("another user's login parks the commands in every tab, for their owner", async ({ tab, server }) => {
  server.answer(hang());
  const alice = await tab();
  await write(alice, "alice 1");
  await untilWrites(server, 1);
  const bob = await tab({ user: "bob" });
  await expect.poll(() => server.writes[0]?.aborted).toBe(true);
  await write(alice, "alice 2", "1");
  await alice.evaluate(() => outbox.drain());
  await passBy(bob);
  expect(await status(alice)).toMatchObject({ paused: true, pending: 2 });
  expect(await list(bob)).toEqual([]);
  expect(texts(server)).toEqual(["alice 1", "passer-by"]);
  await bob.evaluate(() => outbox.login("alice"));
  await untilEmpty(alice);
  expect(server.keys()).toHaveLength(3);
});

test("credentials of another user are never used", async ({ tab, server }) => {
  const page = await tab(null);
  await page.evaluate(() => start({ auth: () => ({ user: localStorage.user ?? "bob" }) }));
  await write(page, "a");
  await expect.poll(() => status(page)).toMatchObject({ paused: true });
  await untilList(page, [{ attempts: 0 }]);
  await page.evaluate(() => localStorage.setItem("user", "alice"));
  await untilEmpty(page);
  expect(server.writes).toHaveLength(1);
});

test.for([false, true])("logout with clear: %s", async (clear, { tab, server }) => {
  server.answer({ status: 500 });
  const page = await tab(SLOW);
  await write(page, "a");
  await untilList(page, [{ state: "pending", attempts: 1 }]);
  await page.evaluate((clear) => outbox.logout({ clear }), clear);
  await page.evaluate(() => outbox.resume());
  expect(await list(page)).toEqual([]);
  expect(await page.evaluate(() => codeOf(outbox.enqueue(commands.note, { text: "b" })))).toBe("signed-out");
  await reload(page);
  await untilEmpty(page);
  expect(server.writes).toHaveLength(clear ? 1 : 2);
});

test("under seeded faults and reloads, three tabs apply every command once and each entity in order", async ({
  tab,
  server,
}) => {
  let seed = 7;
  const random = (below: number) => {
    seed = (seed * 48_271) % 2_147_483_647;
    return seed % below;
  };
  const applied = new Map<string, { text: string; on: string }>();
  const beforeCommit = [problem(500, "internal"), problem(409, "in-flight"), { echo: false, html: "login" }];
  const afterCommit = [{ cut: true }, { status: 502, echo: false }];
  server.onWrite = ({ key, body }) => {
    const fault = beforeCommit[random(12)];
    if (fault) return fault;
    if (!applied.has(key)) applied.set(key, JSON.parse(`${body}`));
    return afterCommit[random(8)] ?? {};
  };
  const tabs = [await tab(), await tab(), await tab()];
  const notes = Array.from({ length: 120 }, (_, index) => ({ text: `${index}`, on: `${index % 7}x` }));
  for (const [index, { text, on }] of notes.entries()) {
    const page = tabs[index % 3] as Page;
    await write(page, text, on);
    if (index % 40 === 20) await reload(page);
  }
  for (const page of tabs) await untilEmpty(page);
  const byEntity = (all: typeof notes) => all.toSorted((a, b) => a.on.localeCompare(b.on));
  expect(byEntity([...applied.values()])).toEqual(byEntity(notes));
});

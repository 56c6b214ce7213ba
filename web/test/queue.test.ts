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
import { hang, later } from "./support/server.js";

test("commands go in the order of the calls, and one added during a drain needs no trigger", async ({
  tab,
  server,
}) => {
  const first = later();
  server.answer(first.answer);
  const page = await tab(SLOW);
  await page.evaluate(() =>
    Promise.all([
      outbox.enqueue(commands.photo, { text: "a" }, { files: { photo: new Blob([new Uint8Array(2e6)]) } }),
      outbox.enqueue(commands.note, { text: "b" }),
    ]),
  );
  await untilWrites(server, 1);
  await write(page, "c");
  await untilList(page, [{ type: "photo", state: "sending" }, { attempts: 0 }, { attempts: 0 }]);
  first.give();
  await untilEmpty(page);
  expect(server.writes.slice(1).map(({ body }) => `${body}`)).toEqual(['{"text":"b"}', '{"text":"c"}']);
});

test("entities go in parallel, up to the concurrency", async ({ tab, server }) => {
  const all = later();
  server.onWrite = () => all.answer;
  const page = await tab({ concurrency: 3 });
  for (const on of ["1", "1", "2", "3", "4"]) await write(page, on, on);
  await untilWrites(server, 3);
  expect((await list(page)).map(({ attempts }) => attempts)).toEqual([1, 0, 1, 1, 0]);
  all.give();
  await untilEmpty(page);
});

test("a failed command holds only its entity and its dependants", async ({ tab, server }) => {
  server.answer({ status: 422 });
  const page = await tab();
  const id = await write(page, "bad", "1");
  await write(page, "behind", "1");
  await page.evaluate((id) => outbox.enqueue(commands.note, { text: "after", on: 2 }, { after: [id] }), id);
  await untilList(page, [{ state: "failed" }, {}, {}]);
  await passBy(page);
  expect(texts(server)).toEqual(["bad", "passer-by"]);
  await page.evaluate((id) => outbox.discard(id), id);
  await untilList(page, [{ state: "failed", problem: { reason: "dependency" }, payload: { text: "after" } }]);
  expect(texts(server).at(-1)).toBe("behind");
});

test("many commands that always fail do not starve a healthy one", async ({ tab, server }) => {
  server.onWrite = ({ body }) => (body.includes("poison") ? { status: 500 } : {});
  const page = await tab({ concurrency: 2 });
  for (let on = 1; on <= 20; on++) await write(page, "poison", `${on}`);
  await passBy(page);
  expect(await list(page)).toHaveLength(20);
});

test("dependants get the server id, also after a reload, and stay ahead of later commands", async ({
  tab,
  server,
}) => {
  const create = later();
  server.answer(create.answer, { status: 500 });
  const page = await tab(SLOW);
  const { ref } = await page.evaluate(() => outbox.enqueue(commands.order, { text: "order" }));
  await write(page, "first", ref);
  create.give({ status: 201, json: { id: 42 } });
  await untilList(page, [{ state: "pending", attempts: 1, entity: "order:42" }]);
  await write(page, "second", "42");
  await untilList(page, [{ attempts: 1 }, { attempts: 0 }]);
  await reload(page);
  await write(page, "third", ref);
  await untilEmpty(page);
  expect(server.bodies().slice(2)).toEqual([
    { text: "first", on: 42 },
    { text: "second", on: "42" },
    { text: "third", on: 42 },
  ]);
});

test("a ref is never sent: dependants of a create that gave no id fail", async ({ tab, server }) => {
  const create = later();
  server.answer(create.answer);
  const page = await tab();
  const { ref } = await page.evaluate(() => outbox.enqueue(commands.order, { text: "order" }));
  const id = await write(page, "child", ref);
  create.give({ json: {} });
  await untilList(page, [{ state: "failed", problem: { reason: "dependency" } }]);
  expect(await page.evaluate((id) => codeOf(outbox.retry(id)), id)).toBe("not-found");
  expect(server.writes).toHaveLength(1);
});

test("only never-attempted commands coalesce", async ({ tab, server }) => {
  server.answer({ status: 500 });
  const page = await tab(SLOW);
  await page.evaluate(() => outbox.enqueue(commands.count, { by: 1 }));
  await untilList(page, [{ state: "pending", attempts: 1 }]);
  for (const by of [10, 100]) await page.evaluate((by) => outbox.enqueue(commands.count, { by }), by);
  await page.evaluate(() => outbox.drain());
  await untilEmpty(page);
  expect(server.bodies()).toEqual([{ by: 1 }, { by: 1 }, { by: 110 }]);
});

test("offline nothing is attempted, and a reconnect drains", async ({ tab, server, context }) => {
  const page = await tab(SLOW);
  await context.setOffline(true);
  await expect.poll(() => status(page)).toMatchObject({ online: false });
  for (const on of ["1", "2"]) await write(page, "a", on);
  await untilList(page, [{ attempts: 0 }, { attempts: 0 }]);
  await context.setOffline(false);
  await untilEmpty(page);
  expect(server.writes).toHaveLength(2);
});

test("a long time offline spends attempts on one command only", async ({ tab, context }) => {
  const page = await tab();
  await context.setOffline(true);
  await expect.poll(() => status(page)).toMatchObject({ online: false });
  for (const on of ["1", "2"]) await write(page, "a", on);
  await expect.poll(async () => (await list(page))[0]?.attempts).toBeGreaterThan(5);
  await untilList(page, [{ problem: { reason: "network" } }, { attempts: 0 }]);
});

test("navigator.onLine is only a hint", async ({ tab }) => {
  const page = await tab(null);
  await page.evaluate(() => {
    Object.defineProperty(navigator, "onLine", { value: false });
    return start();
  });
  await passBy(page);
  await expect.poll(() => status(page)).toMatchObject({ online: true });
});

test("becoming visible cuts a backoff short", async ({ tab, server }) => {
  server.answer({ status: 500 });
  const page = await tab(SLOW);
  await write(page, "a");
  await untilList(page, [{ state: "pending", attempts: 1 }]);
  await page.evaluate(() => document.dispatchEvent(new Event("visibilitychange")));
  await untilEmpty(page);
});

test.for([-400, 10])("order and retries hold when the clock jumps %i days", async (days, { tab, server }) => {
  server.onWrite = () => ({ status: 503, headers: { "Retry-After": "1" } });
  const page = await tab();
  await write(page, "a");
  await untilList(page, [{ problem: { status: 503 } }]);
  await page.evaluate((days) => shiftClock(days), days);
  await write(page, "b");
  await page.evaluate(() => outbox.close());
  server.answer();
  await page.evaluate(() => start());
  await untilEmpty(page);
  expect([...new Set(texts(server))]).toEqual(["a", "b"]);
  expect(server.keys()).toHaveLength(2);
});

test("a new version migrates what was never attempted, and resends the rest byte for byte", async ({
  tab,
  server,
}) => {
  server.answer({ status: 500 });
  const page = await tab(SLOW);
  for (const text of ["a", "b"]) await write(page, text);
  await untilList(page, [{ state: "pending", attempts: 1 }, {}]);
  await page.reload();
  await page.evaluate(() => {
    const note = lib.command({
      type: "note",
      version: 2,
      migrate: (old) => ({ title: (old as { text: string }).text }),
      request: (p: { title: string }) => ({ url: "/api/v2", json: p }),
    });
    return start({ commands: [note] });
  });
  await untilEmpty(page);
  expect(server.writes.map(({ url, body }) => `${url} ${body}`)).toEqual([
    '/api/notes {"text":"a"}',
    '/api/notes {"text":"a"}',
    '/api/v2 {"title":"b"}',
  ]);
});

test.for(["removed", "raised without migrate"])(
  "a command whose type was %s is kept and shown",
  async (how, { tab, server }) => {
    server.answer({ status: 500 });
    const page = await tab(SLOW);
    await write(page, "a");
    await untilList(page, [{ state: "pending", attempts: 1 }]);
    await page.reload();
    await page.evaluate(
      (how) => start({ commands: how === "removed" ? [] : [{ ...commands.note, version: 2 }] }),
      how,
    );
    await untilList(page, [{ state: "unsupported", payload: { text: "a" } }]);
    expect(await status(page)).toMatchObject({ stuck: 1, pending: 0 });
    await reload(page);
    await untilEmpty(page);
    expect(server.writes).toHaveLength(2);
  },
);

test("an id makes enqueue repeatable, before and after the confirmation", async ({ tab, server }) => {
  const page = await tab();
  const receipts = await page.evaluate(async () => {
    const send = async () =>
      outbox.confirmed((await outbox.enqueue(commands.note, { text: "a" }, { id: "x" })).id);
    return [...(await Promise.all([send(), send()])), await send()];
  });
  expect(receipts).toMatchObject([{ status: 200 }, { status: 200 }, { status: 200 }]);
  expect(server.writes).toHaveLength(1);
});

test("bad input is refused with its cause, and nothing is stored", async ({ tab }) => {
  const page = await tab(null);
  const messages = await page.evaluate(async () => {
    const raw = lib.command({ type: "raw", request: (p: { url: string; [other: string]: unknown }) => p });
    await start({ commands: [raw], limits: { payloadLength: 200 } });
    const url = "/api";
    const cycle = { url, self: {} };
    cycle.self = cycle;
    const calls = [
      outbox.enqueue(raw, { url, when: new Date() }),
      outbox.enqueue(raw, { url, blob: new Blob() }),
      outbox.enqueue(raw, { url, total: Number.NaN }),
      outbox.enqueue(raw, cycle),
      outbox.enqueue(raw, { url, headers: { Authorization: "x" } }),
      outbox.enqueue(raw, { url: "http://localhost:1/api" }),
      outbox.enqueue(raw, { url, json: "x".repeat(200) }),
      outbox.enqueue(raw, { url }, { after: ["nothing"] }),
      outbox.enqueue(commands.note, { text: "a" }),
    ];
    return Promise.all(calls.map((call) => call.catch((error) => `${error.code} ${error.message}`)));
  });
  expect(messages).toEqual(
    [
      /^invalid .*Date/,
      /^invalid .*Blob/,
      /^invalid .*Number/,
      /^invalid .*plain JSON/,
      /^invalid "raw".*auth/,
      /^invalid "raw".*baseUrl/,
      /^limit .*payloadLength/,
      /^not-found .*nothing/,
      /^invalid "note".*commands/,
    ].map((pattern) => expect.stringMatching(pattern)),
  );
  expect(await list(page)).toEqual([]);
});

test("close aborts the request and ends waits, and the command stays", async ({ tab, server }) => {
  server.answer(hang());
  const page = await tab();
  const id = await write(page, "a");
  await untilWrites(server, 1);
  const codes = await page.evaluate((id) => {
    const waiting = codeOf(outbox.confirmed(id));
    outbox.close();
    return Promise.all([waiting, codeOf(outbox.enqueue(commands.note, { text: "b" }))]);
  }, id);
  expect(codes).toEqual(["closed", "closed"]);
  await expect.poll(() => server.writes[0]?.aborted).toBe(true);
  await page.evaluate(() => start());
  await untilEmpty(page);
  expect(server.keys()).toHaveLength(1);
  expect(await page.evaluate(() => errors)).toEqual([]);
});

test("an id of digits is not taken for that of a confirmed command", async ({ tab, server }) => {
  const page = await tab();
  // The first is stored under the number 1, and the last under 11.
  const ids = ["12", ..."abcdefghi", "2"];
  for (const id of ids)
    await page.evaluate(
      (id) => outbox.enqueue(commands.note, { text: id }, { id }).then(() => outbox.confirmed(id)),
      id,
    );
  expect(texts(server)).toEqual(ids);
});

import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { Page } from "playwright-core";
import { expect } from "vitest";
import { LAN_HOST, launchProfile } from "./support/chromium.js";
import {
  list,
  openTab,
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
import { hang } from "./support/server.js";

const PIXELS = [0, 255, 13, 10, 128];

const attach = (page: Page, size?: number) =>
  page.evaluate(
    ([pixels, size]) => {
      const bytes = size ? new Uint8Array(size).map(() => Math.random() * 256) : new Uint8Array(pixels);
      const photo = new File([bytes], "사진.png", { type: "image/png" });
      return codeOf(outbox.enqueue(commands.photo, { text: "cat" }, { files: { photo } }));
    },
    [PIXELS, size] as const,
  );

test("enqueue resolves, and the list changes, only after a strict commit", async ({ tab, context }) => {
  const page = await tab(SLOW);
  await context.setOffline(true);
  await expect.poll(() => status(page)).toMatchObject({ online: false });
  const steps = await page.evaluate(async () => {
    const steps = new Set<string>();
    const { transaction } = IDBDatabase.prototype;
    IDBDatabase.prototype.transaction = function (...args) {
      const tx = transaction.apply(this, args);
      if (tx.mode === "readwrite") tx.addEventListener("complete", () => steps.add(tx.durability));
      return tx;
    };
    outbox.subscribe(() => outbox.list().length && steps.add("listed"));
    await outbox.enqueue(commands.note, { text: "a" });
    return [...steps, "resolved"];
  });
  expect(steps).toEqual(["strict", "listed", "resolved"]);
});

test.for(["in flight", "in backoff"])(
  "a reload %s resends the same bytes under the same key",
  async (when, { tab, server }) => {
    server.answer(when === "in flight" ? hang() : { status: 500 });
    const page = await tab(SLOW);
    await attach(page);
    await untilWrites(server, 1);
    await untilList(page, [{ state: when === "in flight" ? "sending" : "pending", attempts: 1 }]);
    await reload(page);
    await untilEmpty(page);
    const [first, second] = server.writes.map(({ key, body, headers }) => ({
      key,
      body,
      type: headers["content-type"],
    }));
    expect(second).toEqual(first);
    const form = await new Response(new Uint8Array(first?.body ?? []), {
      headers: { "Content-Type": `${first?.type}` },
    }).formData();
    const photo = form.get("photo") as File;
    expect([photo.name, photo.type, [...new Uint8Array(await photo.arrayBuffer())]]).toEqual([
      "사진.png",
      "image/png",
      PIXELS,
    ]);
  },
);

test("a crashed tab and a browser restart lose nothing", async ({ server, onTestFinished }) => {
  const profile = await mkdtemp(join(tmpdir(), "handoff-profile-"));
  let context = await launchProfile(profile);
  onTestFinished(async () => {
    await context.close();
    await rm(profile, { recursive: true, force: true, maxRetries: 5 });
  });
  server.answer(hang());
  const page = await openTab(context, server.url);
  await write(page, "a");
  await untilWrites(server, 1);
  const crashed = page.waitForEvent("crash");
  (await context.newCDPSession(page)).send("Page.crash").catch(() => {});
  await crashed;
  await context.close();
  context = await launchProfile(profile);
  await untilEmpty(await openTab(context, server.url));
  expect(server.writes).toHaveLength(2);
  expect(server.keys()).toHaveLength(1);
});

test("a full disk is a typed error, and neither the command nor its file is saved", async ({
  tab,
  server,
  context,
}) => {
  const page = await tab(null);
  const cdp = await context.newCDPSession(page);
  await cdp.send("Storage.overrideQuotaForOrigin", { origin: server.url, quotaSize: 1_000_000 });
  await page.evaluate(() => start());
  expect(await attach(page, 3_000_000)).toBe("quota");
  expect(await list(page)).toEqual([]);
  await cdp.send("Storage.overrideQuotaForOrigin", { origin: server.url });
  await passBy(page);
  await reload(page);
  expect(await list(page)).toEqual([]);
  expect(server.writes).toHaveLength(1);
});

test("the outbox reopens after the browser closes its connection", async ({ tab, server, context }) => {
  const page = await tab();
  await passBy(page);
  const cdp = await context.newCDPSession(page);
  await cdp.send("Storage.clearDataForOrigin", { origin: server.url, storageTypes: "indexeddb" });
  await passBy(page);
  expect(server.writes).toHaveLength(2);
});

test("a connection lost during the write is a typed error, and the next write works", async ({
  tab,
  server,
}) => {
  const page = await tab();
  const code = await page.evaluate(() => {
    const { add } = IDBObjectStore.prototype;
    IDBObjectStore.prototype.add = function (...args) {
      IDBObjectStore.prototype.add = add;
      const request = add.apply(this, args);
      this.transaction.abort();
      this.transaction.db.close();
      return request;
    };
    return codeOf(outbox.enqueue(commands.note, { text: "lost" }));
  });
  expect(code).toBe("storage");
  await passBy(page);
  expect(server.writes).toHaveLength(1);
  expect(await list(page)).toEqual([]);
});

test("plain HTTP on a LAN works", async ({ tab, server }) => {
  const page = await tab({}, `http://${LAN_HOST}:${server.port}`);
  expect(await page.evaluate(() => [isSecureContext, "randomUUID" in crypto, "locks" in navigator])).toEqual([
    false,
    false,
    false,
  ]);
  await passBy(page);
  expect(await page.evaluate(() => errors)).toEqual([]);
});

test("the first enqueue asks for persistent storage and reports the answer", async ({ tab }) => {
  const page = await tab();
  expect(await status(page)).toMatchObject({ persisted: false });
  await page.evaluate(() => {
    navigator.storage.persist = async () => errors.push("asked") > 0;
  });
  await passBy(page);
  await passBy(page);
  await expect.poll(() => status(page)).toMatchObject({ persisted: true });
  expect(await page.evaluate(() => errors)).toEqual(["asked"]);
});

test("limits refuse new commands, and old files are flagged but kept", async ({ tab, server }) => {
  server.answer({ status: 422 });
  const page = await tab({ limits: { fileBytes: 100, commands: 2 } });
  expect([await attach(page, 101), await attach(page, 60), await attach(page, 60)]).toEqual([
    "limit",
    "no error",
    "limit",
  ]);
  await write(page, "a");
  await expect(write(page, "b")).rejects.toThrow("limits.commands");
  await untilList(page, [{ state: "failed", overdue: false }, {}]);
  await page.evaluate(() => {
    shiftClock(8);
    return outbox.drain();
  });
  await untilList(page, [{ overdue: true, files: { photo: { size: 60 } } }, { overdue: false }]);
  expect(await status(page)).toMatchObject({ overdue: 1 });
});

test("a failed command is exported with its file, and keeps it through an edit", async ({ tab, server }) => {
  server.answer({ status: 422 });
  const page = await tab();
  await attach(page);
  await untilList(page, [{ state: "failed" }]);
  expect(JSON.parse(await page.evaluate(async () => (await outbox.export()).text()))).toMatchObject([
    {
      type: "photo",
      payload: { text: "cat" },
      files: { photo: { name: "사진.png" } },
      data: { photo: `data:image/png;base64,${Buffer.from(PIXELS).toString("base64")}` },
    },
  ]);
  await page.evaluate(() =>
    Promise.all(outbox.list().map((command) => outbox.edit(command, { text: "dog" }))),
  );
  await untilEmpty(page);
  expect(server.writes[1]?.body.includes("dog")).toBe(true);
  expect(server.writes[1]?.body.includes(Buffer.from(PIXELS))).toBe(true);
});

test("attempts that begin together share a flush, and no request leaves before it", async ({
  tab,
  context,
  server,
}) => {
  const page = await tab(SLOW);
  await context.setOffline(true);
  await expect.poll(() => status(page)).toMatchObject({ online: false });
  const seen = await page.evaluateHandle(async () => {
    for (let i = 0; i < 16; i++) await outbox.enqueue(commands.note, { text: "a", on: `${i}` });
    const seen = { flushes: 0, early: 0 };
    const attemptedIn = new Map<string, IDBTransaction>();
    const flushed = new Set<IDBTransaction | undefined>();
    const { transaction } = IDBDatabase.prototype;
    IDBDatabase.prototype.transaction = function (...args) {
      const tx = transaction.apply(this, args);
      if (tx.durability === "strict") tx.addEventListener("complete", () => flushed.add(tx));
      return tx;
    };
    const { put } = IDBObjectStore.prototype;
    IDBObjectStore.prototype.put = function (value, key) {
      if (value.state === "sending") attemptedIn.set(value.key, this.transaction);
      return put.call(this, value, key);
    };
    const send = fetch;
    globalThis.fetch = (url, init) => {
      if (!flushed.has(attemptedIn.get(`${new Headers(init?.headers).get("idempotency-key")}`))) seen.early++;
      seen.flushes = new Set(attemptedIn.values()).size;
      return send(url, init);
    };
    return seen;
  });
  await context.setOffline(false);
  await untilEmpty(page);
  const { flushes, early } = await seen.jsonValue();
  expect([server.keys().length, early]).toEqual([16, 0]);
  expect(flushes).toBeLessThan(16);
});

test("an enqueue that times out behind another transaction is not stored later", async ({ tab, server }) => {
  const page = await tab();
  const code = await page.evaluate(async () => {
    const [{ name = "" } = {}] = await indexedDB.databases();
    const request = indexedDB.open(name);
    await new Promise((resolve) => request.addEventListener("success", resolve));
    const store = request.result.transaction("commands", "readwrite").objectStore("commands");
    let blocking = true;
    const spin = () => blocking && store.count().addEventListener("success", spin);
    spin();
    const { setTimeout } = window;
    Object.assign(window, {
      setTimeout: (run: () => void, ms: number) => setTimeout(run, Math.min(ms, 100)),
    });
    const code = await codeOf(outbox.enqueue(commands.note, { text: "refused" }));
    Object.assign(window, { setTimeout });
    blocking = false;
    return code;
  });
  expect(code).toBe("storage");
  await reload(page);
  await passBy(page);
  await untilEmpty(page);
  expect(new Set(texts(server))).toEqual(new Set(["passer-by"]));
});

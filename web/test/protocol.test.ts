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
import { type Answer, hang, later, problem } from "./support/server.js";

test.for<Answer>([
  { status: 200 },
  { status: 201, headers: { "Idempotent-Replayed": "true" } },
  { status: 204 },
])("an echoed $status confirms and removes", async (answer, { tab, server }) => {
  server.answer(answer);
  const page = await tab();
  const receipt = await page.evaluate((id) => outbox.confirmed(id), await write(page, "a"));
  expect(receipt.status).toBe(answer.status);
  await reload(page);
  expect(await list(page)).toEqual([]);
  expect(server.writes).toMatchObject([{ method: "POST", headers: { "content-type": "application/json" } }]);
  expect(server.keys()[0]).toMatch(/^[!-~]{20,255}$/);
});

test.for([409, 412])(
  "an echoed %i is rebased under a new key, in its old place",
  async (code, { tab, server }) => {
    const first = later();
    server.answer(first.answer);
    const page = await tab();
    await page.evaluate(() => outbox.enqueue(commands.rename, { text: "mine", etag: '"1"' }));
    await write(page, "behind", "1");
    first.give({ status: code, headers: { ETag: '"2"' } });
    await untilEmpty(page);
    expect(texts(server)).toEqual(["mine", "mine", "behind"]);
    expect(server.writes[1]?.headers["if-match"]).toBe('"2"');
    expect(server.keys()).toHaveLength(3);
  },
);

test("a conflict that rebase declines shows the server's state until the user edits", async ({
  tab,
  server,
}) => {
  server.answer({ status: 409, json: { text: "theirs" } });
  const page = await tab();
  const { id } = await page.evaluate(() => outbox.enqueue(commands.rename, { text: "mine", etag: '"1"' }));
  await untilList(page, [{ state: "conflict", editable: true, problem: { body: { text: "theirs" } } }]);
  await page.evaluate((id) => outbox.edit(id, { text: "both", etag: '"2"' }), id);
  await untilEmpty(page);
  expect(texts(server)).toEqual(["mine", "both"]);
  expect(server.keys()).toHaveLength(2);
});

test("endless conflicts end with the user", async ({ tab, server }) => {
  server.onWrite = (_, index) => ({ status: 412, headers: { ETag: `"${index}"` } });
  const page = await tab();
  await page.evaluate(() => outbox.enqueue(commands.rename, { text: "mine", etag: '"x"' }));
  await untilList(page, [{ state: "conflict" }]);
  expect(server.writes).toHaveLength(6);
});

test.for([400, 403, 404, 422])(
  "an echoed %i is kept, and a retry gets a new key",
  async (code, { tab, server }) => {
    server.answer({ status: code, json: { detail: "no" } });
    const page = await tab();
    const id = await write(page, "a");
    expect(await page.evaluate((id) => codeOf(outbox.confirmed(id)), id)).toBe("failed");
    await untilList(page, [
      { state: "failed", problem: { reason: "refused", status: code, body: { detail: "no" } } },
    ]);
    await page.evaluate((id) => outbox.retry(id), id);
    await untilEmpty(page);
    expect(server.keys()).toHaveLength(2);
  },
);

test.for<[string, Answer, number, string]>([
  ["key-missing", problem(400, "key-missing"), 1, "protocol"],
  ["key-invalid", problem(400, "key-invalid"), 1, "protocol"],
  ["key-reused", problem(422, "key-reused"), 1, "protocol"],
  ["body-too-large", problem(413, "body-too-large"), 3, "blocked"],
  ["a proxy's 403", { status: 403, echo: false, html: "denied" }, 3, "blocked"],
  ["a proxy's 409", { status: 409, echo: false }, 3, "blocked"],
])("%s asks the user and never permits a new key", async ([, answer, tries, reason], { tab, server }) => {
  server.onWrite = () => answer;
  const page = await tab();
  const id = await write(page, "a");
  await untilList(page, [{ state: "failed", attempts: tries, editable: false, problem: { reason } }]);
  expect(await page.evaluate((id) => codeOf(outbox.edit(id, { text: "b" })), id)).toBe("frozen");
  server.answer();
  await page.evaluate((id) => outbox.retry(id), id);
  await untilEmpty(page);
  expect(server.writes).toHaveLength(tries + 1);
  expect(server.keys()).toHaveLength(1);
});

test.for<[string, Answer, string]>([
  ["in-flight", problem(409, "in-flight"), "in-flight"],
  ["408", { status: 408, echo: false, headers: { Connection: "close" } }, "server"],
  ["425", { status: 425 }, "server"],
  ["429", { status: 429 }, "server"],
  ["500", problem(500, "internal"), "server"],
  ["an echoed 503", { status: 503 }, "server"],
  ["a cut answer", { cut: true }, "network"],
  ["a login page with 200", { echo: false, html: "<form>" }, "intercepted"],
  ["the echo of another key", { headers: { "Idempotency-Key": "other" } }, "intercepted"],
  ["a redirect", { status: 302, headers: { Location: "/api/login" } }, "intercepted"],
  ["a redirect that keeps the method", { status: 307, headers: { Location: "/api/login" } }, "intercepted"],
  ["511", { status: 511, echo: false }, "intercepted"],
])("%s keeps the command and its key past the tenth failure", async ([, answer, reason], { tab, server }) => {
  server.onWrite = () => answer;
  const page = await tab();
  await write(page, "a");
  await expect.poll(async () => (await list(page))[0]?.attempts).toBeGreaterThan(10);
  await untilList(page, [{ problem: { reason }, editable: false }]);
  server.answer();
  await untilEmpty(page);
  expect(server.keys()).toHaveLength(1);
  expect([...server.writes, ...server.reads].filter(({ url }) => url !== "/api/notes")).toEqual([]);
});

test.for<[string, Answer]>([
  ["409 in-flight", problem(409, "in-flight", { "Retry-After": "3600" })],
  ["429", { status: 429, headers: { "Retry-After": "3600" } }],
  [
    "a date, by the server's clock",
    {
      status: 503,
      headers: { Date: "Mon, 01 Jan 2001 00:00:00 GMT", "Retry-After": "Mon, 01 Jan 2001 01:00:00 GMT" },
    },
  ],
])("Retry-After with %s holds through a drain and a reload", async ([, answer], { tab, server }) => {
  server.answer(answer);
  const page = await tab();
  await write(page, "a");
  await untilList(page, [{ state: "pending", attempts: 1 }]);
  await reload(page);
  await page.evaluate(() => outbox.drain());
  await passBy(page);
  await untilList(page, [{ state: "pending", attempts: 1 }]);
});

test("a first attempt that times out is aborted, and no later answer brings a new key", async ({
  tab,
  server,
}) => {
  server.answer(hang(), problem(409, "in-flight", { "Retry-After": "1" }), { status: 403, echo: false });
  const page = await tab({ timeout: 1500 });
  await write(page, "a");
  await untilEmpty(page);
  expect(server.writes.length).toBeGreaterThanOrEqual(4);
  expect(server.writes[0]?.aborted).toBe(true);
  expect(server.keys()).toHaveLength(1);
});

test("401 refreshes the credentials once, and they are never stored", async ({ tab, server }) => {
  const all = later();
  server.onWrite = ({ headers }) => (headers.authorization === "fresh-secret" ? {} : all.answer);
  const page = await tab(null);
  await page.evaluate(() => {
    let token = "stale-secret";
    return start({
      auth({ refresh }) {
        if (refresh) token = errors.push("refresh") ? "fresh-secret" : "";
        return { user: "alice", headers: { Authorization: token } };
      },
    });
  });
  for (const on of ["1", "2", "3"]) await write(page, "a", on);
  await untilWrites(server, 3);
  const stored = await page.evaluate(dumpDatabase);
  expect(stored).toContain("/api/notes");
  expect(stored).not.toContain("secret");
  all.give(problem(401, "unauthenticated"));
  await untilEmpty(page);
  expect(await page.evaluate(() => errors)).toEqual(["refresh"]);
  expect(server.keys()).toHaveLength(3);
});

test("a command that always gets 401 holds no other entity", async ({ tab, server }) => {
  server.onWrite = ({ body }) => (body.includes("denied") ? problem(401, "unauthenticated") : {});
  const page = await tab(null);
  await page.evaluate(() => start({ auth: () => ({ user: "alice" }) }));
  await write(page, "denied", "1");
  await untilWrites(server, 3);
  await write(page, "allowed", "2");
  await untilList(page, [{ payload: { text: "denied" } }]);
});

test("credentials that are no header values are reported without their text", async ({ tab }) => {
  const page = await tab(null);
  await page.evaluate(() => start({ auth: () => ({ user: "alice", headers: { "X-Token": "비밀" } }) }));
  await write(page, "a");
  await expect
    .poll(() => page.evaluate(() => errors[0]))
    .toMatch(/^[^비]*auth gave an invalid header[^비]*$/);
  expect(await list(page)).toMatchObject([{ attempts: 0 }]);
});

test("an upload that shares a slow link gets more time with each attempt", async ({ tab, server }) => {
  // The body earns half a second.
  server.onWrite = () => new Promise((resolve) => setTimeout(resolve, 800, {}));
  const page = await tab({ timeout: 100 });
  await write(page, "x".repeat(8000));
  await untilEmpty(page);
  expect(server.keys()).toHaveLength(1);
});

test("401 without auth pauses every tab until the user logs in", async ({ tab, server }) => {
  server.answer(problem(401, "unauthenticated"));
  const [page, other] = [await tab(), await tab()];
  await write(page, "a");
  await expect.poll(() => status(other)).toMatchObject({ paused: true, pending: 1 });
  await write(other, "b", "1");
  await other.evaluate(() => outbox.drain());
  await untilList(page, [{ state: "pending", attempts: 1 }, { attempts: 0 }]);
  await page.evaluate(() => outbox.login("alice"));
  await untilEmpty(other);
  expect(server.keys()).toHaveLength(2);
});

test("a confirm rule stands in for the echo", async ({ tab, server }) => {
  server.answer({ echo: false, html: "login" }, { echo: false, json: { ok: true } });
  const page = await tab(null);
  await page.evaluate(() =>
    start({ confirm: ({ headers }) => headers.get("Content-Type") === "application/json" }),
  );
  await write(page, "a");
  await untilEmpty(page);
  expect(server.writes).toHaveLength(2);
});

test("an endless answer is cut off, and still confirms", async ({ tab, server }) => {
  server.answer({ html: "x".repeat(5_000_000) });
  const page = await tab();
  expect(await page.evaluate((id) => outbox.confirmed(id), await write(page, "a"))).toEqual({ status: 200 });
});

test.for<[string, Record<string, string>, number, string]>([
  ["the default 30 days", {}, 31, "unknown"],
  ["a published day", { "Idempotency-Retention": "86400" }, 2, "unknown"],
  ["the eighth day", {}, 8, "sent"],
  ["a published year", { "Idempotency-Retention": "31536000" }, 100, "sent"],
])("coming back after one attempt: %s", async ([, headers, days, expected], { tab, server }) => {
  server.answer({ status: 500, headers });
  const page = await tab(SLOW);
  const id = await write(page, "tried");
  await write(page, "never tried");
  await untilList(page, [{ state: "pending", attempts: 1 }, {}]);
  await page.reload();
  await page.evaluate((days) => shiftClock(days), days);
  await page.evaluate(() => start());
  if (expected === "unknown") {
    await untilList(page, [{ state: "unknown", editable: false }, { state: "pending" }]);
    expect(server.writes).toHaveLength(1);
    await page.evaluate((id) => outbox.retry(id), id);
  }
  await untilEmpty(page);
  expect(texts(server)).toEqual(["tried", "tried", "never tried"]);
  expect(server.keys()).toHaveLength(2);
});

async function dumpDatabase(): Promise<string> {
  const done = <T>(request: IDBRequest<T>) =>
    new Promise<T>((resolve) => request.addEventListener("success", () => resolve(request.result)));
  const db = await done(indexedDB.open("handoff"));
  const stores = [...db.objectStoreNames].map((name) =>
    done(db.transaction(name).objectStore(name).getAll()),
  );
  db.close();
  return JSON.stringify(await Promise.all(stores));
}

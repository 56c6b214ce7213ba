import { request as forward } from "node:http";
import axe from "axe-core";
import type { Locator, Page } from "playwright-core";
import { expect } from "vitest";
import { newDirectory, serve, startDemo } from "./harness.js";
import { listen, type System, test } from "./operations.js";

const MARKUP = `"'></td><img src=x onerror=alert(1)><script>alert(2)</script>`;
const KEY = `42${MARKUP}\u202e`;
const POISON = `poison ${MARKUP}\u001b[2J`;
const ORDERS = [POISON, "second", "third"];

const link = (page: Page, name: string) => page.getByRole("link", { name }).first();
const button = (page: Page, name: string) => page.getByRole("button", { name });
const shows = (page: Page, text: string) => page.locator("main").getByText(text).first().waitFor();

/** Leaves a dead order with two more behind it. Their ids would break a link that had them in its path. */
async function poison(system: System): Promise<void> {
  const headers = { note: MARKUP };
  await system.enqueue(
    ...["..", "a/b", "?x=1&y#z"].map((id, i) => ({
      id,
      topic: "orders",
      key: KEY,
      payload: `${ORDERS[i]}`,
      headers,
    })),
  );
  await system.until("billing", { dead: 1, parked: 3 });
}

async function poisonConsumer(system: System, ...ids: string[]): Promise<void> {
  await system.enqueue(...ids.map((id) => ({ id, topic: "stock", key: id, payload: `no ${MARKUP}\u202e` })));
  await system.until("shipping", { dead: ids.length });
}

async function allIsText(page: Page): Promise<void> {
  expect(await page.locator("main :is(img, script)").count()).toBe(0);
  const text = await page.textContent("main");
  for (const hidden of ["\u202e", "\u001b"]) expect(text).not.toContain(hidden);
}

/** Waits until the page has updated itself. */
async function updated(page: Page): Promise<void> {
  const before = await page.textContent(".asof");
  await expect.poll(() => page.textContent(".asof")).not.toBe(before);
}

async function tabTo(page: Page, target: Locator): Promise<void> {
  await target.waitFor();
  for (
    let presses = 0;
    !(await target.evaluate((element) => element === document.activeElement));
    presses++
  ) {
    expect(presses).toBeLessThan(40);
    await page.keyboard.press("Tab");
  }
  expect(await target.evaluate((element) => getComputedStyle(element).outlineStyle)).toBe("solid");
}

async function enter(page: Page, target: Locator): Promise<void> {
  await tabTo(page, target);
  await Promise.all([page.waitForEvent("load"), page.keyboard.press("Enter")]);
}

test.for([
  { by: "mouse", use: (_: Page, target: Locator) => target.click() },
  { by: "keyboard", use: enter },
])("an operator cures a poison event by $by", async ({ use }, { page, system }) => {
  await poison(system);
  await page.goto(system.url);
  await shows(page, "billing needs a person");
  await use(page, link(page, "See dead events"));
  await shows(page, "answered 422");
  await use(page, page.getByRole("link", { name: "..", exact: true }));
  await shows(page, `poison ${MARKUP}U+001B[2J`);
  await shows(page, `42${MARKUP}U+202E`);
  await allIsText(page);

  let open = () => {};
  system.billing.gate = new Promise((resolve) => {
    open = resolve;
  });
  system.billing.fixed = true;
  await use(page, link(page, "Retry"));
  await shows(page, "releases 1 key, and lets 2 waiting events go");
  await use(page, button(page, "Retry 1 event"));
  await shows(page, "Retried 1 event.");
  await shows(page, `42${MARKUP}`);
  open();
  await shows(page, "No key is held.");
  await expect.poll(() => system.billing.taken).toEqual(ORDERS);

  await use(page, link(page, "Audit"));
  await shows(page, "local user (console, 127.0.0.1)");
});

test("updates keep focus, ticks and typing, wait for selected text, and can be paused", async ({
  page,
  system,
}) => {
  await poisonConsumer(system, "one", "two");
  await page.clock.install();
  await page.goto(`${system.url}/dead`);
  await page.keyboard.press("Tab");
  await page.keyboard.press("Enter");
  expect(await page.evaluate(() => document.activeElement?.id)).toBe("main");
  await page.getByRole("searchbox").fill("half a wo");
  const two = page.getByLabel("Select two");
  await two.check();

  await fetch(`${system.url}/api/skip?route=shipping&id=one`, { method: "POST" });
  await page.clock.fastForward(2000);
  await page.getByLabel("Select one").waitFor({ state: "detached" });
  expect(await two.evaluate((box) => box.matches(":focus:checked"))).toBe(true);
  expect(await page.getByRole("searchbox").inputValue()).toBe("half a wo");

  const fetchesInAMinute = () =>
    page
      .evaluate(() => Object.assign(window, { asked: 0 }))
      .then(async () => {
        await page.clock.runFor(60_000);
        return page.evaluate("asked");
      });
  await page.evaluate("{ const real = fetch; fetch = (...args) => (window.asked++, real(...args)) }");
  await page.locator(".clamp").first().selectText();
  expect(await fetchesInAMinute()).toBe(0);
  await button(page, "Pause updates").click();
  await page.evaluate(() => getSelection()?.removeAllRanges());
  expect(await fetchesInAMinute()).toBe(0);
  await button(page, "Resume updates").click();
  await updated(page);

  await system.close();
  await page.clock.fastForward(30_000);
  await shows(page, "Out of date");
});

test("every page is accessible in light, dark and on a phone, and shows text as text", async ({
  page,
  system,
}) => {
  await system.enqueue({ id: "fine", topic: "orders", key: "k".repeat(250), payload: "p".repeat(500) });
  await Promise.all([poison(system), poisonConsumer(system, MARKUP)]);
  await fetch(`${system.url}/api/pause?route=billing`, { method: "POST" });
  const replay = await (
    await fetch(`${system.url}/api/replay?route=billing&all=true`, { method: "POST" })
  ).json();
  const locked = await serve("console", system.db, "--token=a token for this test");

  async function check(): Promise<void> {
    await allIsText(page);
    await page.evaluate(axe.source);
    for (const [colorScheme, width, only] of [
      ["light", 1280, undefined],
      ["dark", 1280, ["color-contrast", "link-in-text-block"]],
      ["light", 360, undefined],
    ] as const) {
      await page.emulateMedia({ colorScheme });
      await page.setViewportSize({ width, height: 800 });
      const options = JSON.stringify({ resultTypes: ["violations"], runOnly: only });
      const { violations } = await page.evaluate<axe.AxeResults>(`axe.run(${options})`);
      const found = violations.filter(({ impact }) => impact === "serious" || impact === "critical");
      const where = `${page.url()} in ${colorScheme} at ${width}`;
      expect
        .soft(
          found.map(({ id, nodes }) => `${id}: ${nodes[0]?.html}`),
          where,
        )
        .toEqual([]);
      expect.soft(await page.evaluate(() => document.documentElement.scrollWidth), where).toBe(width);
    }
  }
  try {
    await page.goto(locked.url);
    await check();
  } finally {
    await locked.kill();
  }
  const q = encodeURIComponent;
  for (const [address, title] of [
    ["", "Overview"],
    ["route?route=billing", "Route"],
    ["dead", "Dead events"],
    ["dead?route=shipping", "Dead events"],
    ["skip?route=shipping&all=true", "Skip dead events"],
    ["keys", "Held keys"],
    [`search?q=${q(KEY)}`, "Search"],
    [`event?id=${q(MARKUP)}`, "Event"],
    [`trace?q=${q(KEY)}`, "Trace"],
    [`progress?route=${q(replay.name)}`, "Replay"],
    ["doctor", "Doctor"],
    ["audit", "Audit"],
    [`event?id=${q(KEY)}`, "That did not work"],
    ["replay", "Replay"],
    ["erase", "Erase"],
  ] as const) {
    await page.goto(`${system.url}/${address}`);
    expect(await page.textContent("h1")).toBe(title);
    await check();
    if (address !== "replay" && address !== "erase") continue;
    if (address === "erase") await page.getByLabel("Key", { exact: true }).fill(KEY);
    await button(page, "Dry run").click();
    await shows(page, `${title}: dry run`);
    await check();
  }
});

test("without scripts and behind a proxy's prefix, an operator signs in, skips, replays and erases", async ({
  browser,
  system,
  onTestFinished,
}) => {
  await poison(system);
  const token = "a token for this test";
  const locked = await serve("console", system.db, `--token=${token}`);
  const proxy = await listen((request, response) => {
    const { method, headers, url = "" } = request;
    if (!url.startsWith("/ops/")) return void response.writeHead(404).end();
    const onward = forward(locked.url + url.slice("/ops".length), { method, headers }, (answer) =>
      answer.pipe(response.writeHead(answer.statusCode ?? 502, answer.headers)),
    );
    request.pipe(onward.on("error", () => response.destroy()));
  });
  const page = await browser.newPage({ javaScriptEnabled: false });
  onTestFinished(async () => void (await Promise.all([page.close(), locked.kill(), proxy.close()])));

  await page.goto(`${proxy.url}/ops/dead?route=billing`);
  await page.getByLabel("Your name").fill("on call");
  for (const typed of ["not the token at all", token]) {
    await page.getByLabel("Token").fill(typed);
    await button(page, "Sign in").click();
    if (typed !== token) await shows(page, "not the console's token");
  }
  await page.getByLabel("Select ..").check();
  expect(await page.context().cookies()).toMatchObject([{ path: "/ops", httpOnly: true, sameSite: "Lax" }]);
  await button(page, "Skip selected").click();
  await button(page, "Skip 1 event").click();
  await system.until("billing", { backlog: 0 });

  await link(page, "Replay").click();
  await page.getByLabel("Since").fill("1h");
  await button(page, "Dry run").click();
  await shows(page, "Duplicates: 2");
  await button(page, "Replay 2 events").click();
  await expect.poll(() => page.reload().then(() => page.textContent("main"))).toContain("finished");
  expect(system.billing.taken).toEqual(["second", "third", "second", "third"]);

  await link(page, "Erase").click();
  await page.getByLabel("Key", { exact: true }).fill(KEY);
  await button(page, "Dry run").click();
  await button(page, "Erase for good").click();
  await shows(page, "Erased 3 events.");
  await shows(page, "token: on call (console, 127.0.0.1)");
  await button(page, "Sign out").click();
  await button(page, "Sign in").waitFor();
  expect(locked.output()).not.toContain(token);
});

test("a page on another port of this machine can neither change nor frame the console", async ({
  context,
  system,
}) => {
  await system.until("billing", { paused: false });
  const other = await listen((_, response) =>
    response.setHeader("content-type", "text/html").end(`<iframe src="${system.url}"></iframe>
      <form method="post" action="${system.url}/pause?route=billing"><button>Go</button></form>`),
  );
  const page = await context.newPage();
  await page.goto(other.url).finally(other.close);
  expect(await page.frameLocator("iframe").getByText("Overview").count()).toBe(0);
  await button(page, "Go").click();
  await shows(page, "Another site or port");
  expect(await (await fetch(`${system.url}/api/audit`)).json()).toMatchObject({ changes: [] });
});

test("a newcomer makes a dead event in the demo, and cures it", async ({ context, onTestFinished }) => {
  const demo = await startDemo(await newDirectory());
  onTestFinished(async () => void (await demo.kill()));
  const shop = await context.newPage();
  await shop.goto(demo.url);
  const bug = shop.getByRole("switch", { name: "Warehouse bug" });
  await bug.click();
  await shop.getByLabel("Order Green tea").click();
  await shop.getByText("so the event is dead").waitFor();
  await bug.click();

  const [page] = await Promise.all([context.waitForEvent("page"), link(shop, "Open the console").click()]);
  await link(page, "See dead events").click();
  await link(page, "Retry all").click();
  await button(page, "Retry 1 event").click();
  await shop.locator(".orders").getByText("shipped").waitFor();
  await page.getByRole("searchbox").fill("1");
  await button(page, "Search").click();
  await link(page, "one trace").click();
  for (const step of ["answered 201", "had failed", "applied", "OrderShipped"]) await shows(page, step);
});

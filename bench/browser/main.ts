import assert from "node:assert/strict";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { parseArgs } from "node:util";
import { withDeadline } from "../../web/src/async/index.js";
import { bundle, launchProfile } from "../../web/test/support/chromium.js";
import { LATENCY, startServer } from "./server.js";
import { ENTITIES } from "./workload.js";

const { smoke, reps } = parseArgs({
  options: { smoke: { type: "boolean" }, reps: { type: "string", default: "3" } },
}).values;
assert.match(reps, /^[1-9]\d*$/, "--reps takes a whole number above 0");
const { rounds, drained, queued, samples } = smoke
  ? { rounds: 1, drained: 20, queued: 50, samples: 10 }
  : { rounds: Number(reps), drained: 500, queued: 10_000, samples: 300 };

type Name = "handoff" | "workbox";
type Protocol = "1.1" | "2.0";

const script = (name: Name) => bundle(fileURLToPath(new URL(`${name}.ts`, import.meta.url)), "production");
const server = await startServer({
  "/handoff.js": await script("handoff"),
  "/workbox.js": await script("workbox"),
});
const median = (values: number[]) => values.toSorted((a, b) => a - b)[values.length >> 1] ?? Number.NaN;

/** Runs `measure` in a new Chromium with its profile on disk: Handoff in a page, Workbox in its service worker. */
async function inBrowser<T>(
  name: Name,
  protocol: Protocol,
  measure: (it: typeof contestant) => Promise<T>,
): Promise<T> {
  const profile = await mkdtemp(join(tmpdir(), "handoff-bench-"));
  const flags = ["--ignore-certificate-errors", ...(protocol === "1.1" ? ["--disable-http2"] : [])];
  const context = await launchProfile(profile, flags);
  try {
    const page = await context.newPage();
    await page.goto(server.url);
    if (name === "workbox") {
      const started = context.waitForEvent("serviceworker");
      await page.evaluate(
        'navigator.serviceWorker.register("/workbox.js").then(() => navigator.serviceWorker.ready).then(() => {})',
      );
      const worker = await started;
      const fill = (count: number) => worker.evaluate((count) => contestant.fill(count), count);
      const drain = () => worker.evaluate(() => contestant.drain());
      return await withDeadline(() => measure({ fill, drain }), { timeout: 600_000 });
    }
    await page.addScriptTag({ url: "/handoff.js" });
    await context.setOffline(true);
    await page.waitForFunction(() => !navigator.onLine);
    const fill = (count: number) => page.evaluate((count) => contestant.fill(count), count);
    const drain = () => context.setOffline(false).then(() => page.evaluate(() => contestant.drain()));
    return await withDeadline(() => measure({ fill, drain }), { timeout: 600_000 });
  } finally {
    await context.close();
    await rm(profile, { recursive: true, force: true, maxRetries: 5 });
  }
}

/** Writes a second, from the first request's arrival to the last answer. Fails on a loss, a duplicate or disorder. */
const drainRate = (name: Name, protocol: Protocol) =>
  inBrowser(name, protocol, async ({ fill, drain }) => {
    await fill(drained);
    await drain();
    const log = server.log.splice(0);
    assert.equal(log.length, drained, `${name}: writes at the server`);
    const turns = new Map<number, number>();
    for (const { write, protocol: used } of log) {
      assert.equal(used, protocol);
      assert.equal(write.turn, turns.get(write.entity) ?? 0, `${name}: order of entity ${write.entity}`);
      turns.set(write.entity, write.turn + 1);
    }
    const span = Math.max(...log.map((it) => it.answered)) - Math.min(...log.map((it) => it.arrived));
    return (1000 * drained) / span;
  });

const enqueueMedians = (name: Name) =>
  inBrowser(name, "2.0", async ({ fill }) => {
    const empty = median(await fill(samples));
    await fill(queued - samples);
    return { empty, full: median(await fill(samples)) };
  });

const results = { handoff: new Map<string, number[]>(), workbox: new Map<string, number[]>() };
for (let round = 1; round <= rounds; round++) {
  for (const name of ["handoff", "workbox"] as const) {
    console.error(`round ${round} of ${rounds}: ${name}`);
    const figures = {
      h1: await drainRate(name, "1.1"),
      h2: await drainRate(name, "2.0"),
      ...(await enqueueMedians(name)),
    };
    for (const [figure, value] of Object.entries(figures)) {
      results[name].set(figure, [...(results[name].get(figure) ?? []), value]);
    }
  }
}
server.close();

const pair = (figure: string) =>
  [median(results.handoff.get(figure) ?? []), median(results.workbox.get(figure) ?? [])] as const;

function row(label: string, [ours, theirs]: readonly [number, number], target: string, met: boolean): string {
  const digits = ours < 20 ? 2 : 0;
  const cells = [
    label,
    ours.toFixed(digits),
    theirs.toFixed(digits),
    `${(ours / theirs).toFixed(2)}x`,
    target,
    met ? "yes" : "**no**",
  ];
  return `| ${cells.join(" | ")} |`;
}

const drainRow = (label: string, rates: readonly [number, number]) =>
  row(`drain over ${label}, writes/s`, rates, "at least 5x", rates[0] >= 5 * rates[1]);
const [empty, full] = [pair("empty"), pair("full")];
const growth = full[0] / empty[0];

console.log(`${smoke ? "Smoke run: these figures mean nothing. " : ""}${drained} writes over ${ENTITIES} entities, a ${LATENCY} ms server, default settings, medians of ${rounds}.
Handoff commits with strict durability, Workbox with the browser's default.

| | handoff-client | workbox-background-sync | ratio | target | met |
|---|---|---|---|---|---|
${drainRow("HTTP/1.1", pair("h1"))}
${drainRow("HTTP/2", pair("h2"))}
${row("enqueue p50 from empty, ms", empty, "at most 2 ms", empty[0] <= 2)}
${row(`enqueue p50 with ${queued.toLocaleString("en")} queued, ms`, full, `within 2x of empty (${growth.toFixed(2)}x)`, growth <= 2)}`);

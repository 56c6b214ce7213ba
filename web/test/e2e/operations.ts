import { once } from "node:events";
import { createServer, type RequestListener } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import type { Page } from "playwright-core";
import { expect } from "vitest";
import { test as base, build, newDirectory, serve, start } from "./harness.js";

const app = await build("./web/test/e2e/testdata/app");
const SECRET = `whsec_${btoa("a secret that only these tests use")}`;

export interface NewEvent {
  id: string;
  topic: string;
  key: string;
  payload: string;
  headers?: Record<string, string>;
}

export async function listen(listener: RequestListener) {
  const server = createServer(listener);
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`,
    close: () => server.close().closeAllConnections(),
  };
}

/**
 * An application and `handoff relay --listen`, each in a process. The route billing posts orders to a receiver that
 * rejects poison until it is fixed. The route warehouse posts stock to the application's consumer.
 */
async function startSystem() {
  const file = join(await newDirectory(), "shop.db");
  const application = await start(app, file, SECRET);
  const billing = { fixed: false, gate: Promise.resolve(), taken: [] as string[] };
  const receiver = await listen(async (request, response) => {
    const payload = await text(request);
    await billing.gate;
    if (!billing.fixed && payload.includes("poison")) return void response.writeHead(422).end();
    billing.taken.push(payload);
    response.end();
  });
  const db = `--db=sqlite:${file}`;
  const relay = await serve(
    ...["relay", db, "--from=beginning", `--secret=${SECRET}`],
    ...["--route=billing", "--topics=orders", `--to=${receiver.url}`],
    ...["--route=warehouse", "--topics=stock", `--to=${application.url}/hook`],
  );
  const system = {
    url: relay.url,
    db,
    billing,
    async enqueue(...events: NewEvent[]) {
      const encoded = events.map((e) => ({ ...e, payload: Buffer.from(e.payload).toString("base64") }));
      await fetch(`${application.url}/enqueue`, { method: "POST", body: JSON.stringify(encoded) });
    },
    /** Waits until the route's status has these values. */
    until: (name: string, values: object) =>
      expect
        .poll(async () => (await (await fetch(`${relay.url}/api/status`)).json()).routes)
        .toContainEqual(expect.objectContaining({ name, ...values })),
    async close() {
      await Promise.all([relay.kill(), application.kill()]);
      receiver.close();
    },
  };
  return system;
}

export type System = Awaited<ReturnType<typeof startSystem>>;

export const test = base.extend<{ system: System; page: Page }>({
  // biome-ignore lint/correctness/noEmptyPattern: Vitest reads a fixture's dependencies from this pattern.
  system: async ({}, use) => {
    const system = await startSystem();
    await use(system);
    await system.close();
  },
  /** Fails its test if the console asks another origin for anything, or breaks its own policy. */
  page: async ({ context }, use) => {
    const page = await context.newPage();
    const wrong: string[] = [];
    page.on("request", (request) => {
      const own =
        request.isNavigationRequest() || new URL(request.url()).origin === new URL(page.url()).origin;
      if (!own || new URL(request.url()).hostname !== "127.0.0.1") wrong.push(request.url());
    });
    page.on("console", (message) => {
      if (message.text().includes("Content Security Policy")) wrong.push(message.text());
    });
    await use(page);
    expect(wrong).toEqual([]);
  },
});

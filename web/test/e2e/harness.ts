import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, rm } from "node:fs/promises";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { tmpdir } from "node:os";
import { basename, join } from "node:path";
import { buffer } from "node:stream/consumers";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { afterAll, expect } from "vitest";
import { test as base } from "../support/fixtures.js";

export const inRepository = (path: string) => fileURLToPath(new URL(`../../../${path}`, import.meta.url));
export const run = promisify(execFile);

const scratch = await mkdtemp(join(tmpdir(), "handoff-e2e-"));
afterAll(() => rm(scratch, { recursive: true, force: true, maxRetries: 5 }));
export const newDirectory = () => mkdtemp(join(scratch, "dir-"));

// Outside any test's time limit, since a first build takes minutes.
export async function build(source: string): Promise<string> {
  const program = join(scratch, basename(source));
  await run("go", ["build", "-o", program, source], { cwd: inRepository("") });
  return program;
}
const binary = await build("./cmd/handoff");

/** Starts a program, and waits until it prints its address. */
export async function start(program: string, ...args: string[]) {
  const child = spawn(program, args, { stdio: ["ignore", "pipe", "pipe"] });
  const exited = once(child, "exit");
  let output = "";
  const url = await new Promise<string>((resolve, reject) => {
    for (const stream of [child.stdout, child.stderr]) {
      stream.on("data", (text) => {
        output += text;
        const address = /(?:open at |listening url=)(\S+)/.exec(`${text}`)?.[1];
        if (address) resolve(address);
      });
    }
    exited.then(() => reject(new Error(`${basename(program)} did not start: ${output}`)), reject);
  });
  return { url, output: () => output, kill: () => child.kill("SIGKILL") && exited };
}

/** Runs a command of the binary on a free port. */
export const serve = (...args: string[]) => start(binary, ...args, "--listen", "127.0.0.1:0");
export const startDemo = (dir: string) => serve("demo", "--dir", dir);

/** One request on its way through the network between the browser and the Go server. */
export interface Passage {
  request: IncomingMessage;
  response: ServerResponse;
  /** Sends the request to the server. Resolves, once that has answered, to the way to pass the answer on. */
  forward(): Promise<() => void>;
}

export const pass = async ({ forward }: Passage) => (await forward())();

export interface Activity {
  type: string;
  subject: string;
  data: { token?: string; note?: string; liked?: boolean };
}

/** `handoff demo` in a process of its own, behind a proxy that a test can make fail. */
async function startShop() {
  const files: Record<string, string> = {};
  const dir = await newDirectory();
  let demo = await startDemo(dir);
  const proxy = createServer(async (request, response) => {
    const { method = "GET", url = "" } = request;
    const key = request.headers["idempotency-key"];
    if (url in files) return response.setHeader("content-type", "text/html").end(files[url]);
    try {
      const body = await buffer(request);
      const forward = async () => {
        const headers = request.headers as Record<string, string>;
        const answer = await fetch(demo.url + url, { method, headers, body: body.length ? body : null });
        const bytes = Buffer.from(await answer.arrayBuffer());
        return () => void response.writeHead(answer.status, [...answer.headers].flat()).end(bytes);
      };
      const isWrite = key && method !== "GET";
      if (isWrite) shop.keys.push(`${key}`);
      await (isWrite ? shop.onWrite : pass)({ request, response, forward });
    } catch {
      response.destroy();
    }
  });
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  const shop = {
    url: `http://127.0.0.1:${(proxy.address() as AddressInfo).port}`,
    /** The key of every write that the browser has sent. */
    keys: [] as string[],
    onWrite: pass as (passage: Passage) => unknown,
    files,
    rows: async <Row = Record<string, unknown>>(table: string): Promise<Row[]> =>
      (await fetch(`${demo.url}/api/${table}`)).json(),
    /** The rows that the consumer has written, oldest first. */
    activity: async () => (await shop.rows<Activity>("activity?limit=5000")).reverse(),
    until: (table: string, rows: object[]) => expect.poll(() => shop.rows(table)).toMatchObject(rows),
    async crash() {
      await demo.kill();
      demo = await startDemo(dir);
    },
    async close() {
      proxy.close();
      proxy.closeAllConnections();
      await demo.kill();
    },
  };
  return shop;
}

export type Shop = Awaited<ReturnType<typeof startShop>>;

export const test = base.extend<{ shop: Shop }>({
  // biome-ignore lint/correctness/noEmptyPattern: Vitest reads a fixture's dependencies from this pattern.
  shop: async ({}, use) => {
    const shop = await startShop();
    await use(shop);
    await shop.close();
  },
});

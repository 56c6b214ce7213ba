import { once } from "node:events";
import { createServer, type IncomingHttpHeaders } from "node:http";
import type { AddressInfo } from "node:net";
import { buffer } from "node:stream/consumers";

export interface Seen {
  method: string;
  url: string;
  key: string;
  headers: IncomingHttpHeaders;
  body: Buffer;
  /** The client went away before it had an answer. */
  aborted: boolean;
}

/** By default an answer is a 200 that echoes the key. */
export interface Answer {
  status?: number;
  echo?: boolean;
  headers?: Record<string, string>;
  json?: unknown;
  html?: string;
  /** Cuts the connection in the middle of the body. */
  cut?: boolean;
}

export type Script = (request: Seen, index: number) => Answer | Promise<Answer>;

export const hang = (): Promise<Answer> => new Promise(() => {});

export const problem = (status: number, code: string, headers?: Record<string, string>): Answer => ({
  status,
  echo: false,
  headers: { "Content-Type": "application/problem+json", ...headers },
  json: { type: `urn:handoff:${code}`, code },
});

/** An answer that the test gives later. */
export function later(): { answer: Promise<Answer>; give(answer?: Answer): void } {
  let give = (_: Answer) => {};
  const answer = new Promise<Answer>((resolve) => {
    give = resolve;
  });
  return { answer, give: (value = {}) => give(value) };
}

/** Serves `scripts` by path, a page that loads `/page.js`, and scripted answers under `/api`. */
export async function startServer(scripts: Record<string, string>) {
  const state = {
    writes: [] as Seen[],
    reads: [] as Seen[],
    onWrite: (() => ({})) as Script,
    onRead: (() => ({ json: [] })) as Script,
    /** Gives these answers in turn, and confirms after them. */
    answer(...answers: (Answer | Promise<Answer>)[]): void {
      state.onWrite = () => answers.shift() ?? {};
    },
    keys: () => [...new Set(state.writes.map(({ key }) => key))],
    bodies: () => state.writes.map(({ body }) => JSON.parse(body.toString())),
  };
  const server = createServer(async (request, response) => {
    const { method = "", url = "", headers } = request;
    if (!url.startsWith("/api")) {
      response.setHeader("Content-Type", url in scripts ? "text/javascript" : "text/html");
      response.end(scripts[url] ?? '<!doctype html><div id="root"></div><script src="/page.js"></script>');
      return;
    }
    const body = await buffer(request).catch(() => undefined);
    if (!body) return;
    const seen = { method, url, headers, body, key: `${headers["idempotency-key"]}`, aborted: false };
    response.on("close", () => {
      seen.aborted = !response.writableEnded;
    });
    const [log, script] = method === "GET" ? [state.reads, state.onRead] : [state.writes, state.onWrite];
    const answer = await script(seen, log.push(seen) - 1);
    response.writeHead(answer.status ?? 200, {
      "Content-Type": answer.html ? "text/html" : "application/json",
      "Cache-Control": "no-store",
      ...(answer.echo !== false && { "Idempotency-Key": seen.key }),
      ...answer.headers,
    });
    if (answer.cut) response.write("{", () => response.destroy());
    else response.end(answer.html ?? JSON.stringify(answer.json ?? {}));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = server.address() as AddressInfo;
  return Object.assign(state, {
    port,
    url: `http://127.0.0.1:${port}`,
    close(): void {
      server.close();
      server.closeAllConnections();
    },
  });
}

export type Server = Awaited<ReturnType<typeof startServer>>;

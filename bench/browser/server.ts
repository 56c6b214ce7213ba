import { once } from "node:events";
import { createSecureServer } from "node:http2";
import type { AddressInfo } from "node:net";
import { json } from "node:stream/consumers";
import { setTimeout } from "node:timers/promises";
import { generate } from "selfsigned";
import type { Write } from "./workload.js";

export const LATENCY = 50;

/** Serves both contestants over HTTP/1.1 and HTTP/2, and answers each write after `LATENCY` milliseconds. */
export async function startServer(scripts: Record<string, string>) {
  const { private: key, cert } = await generate([{ name: "commonName", value: "127.0.0.1" }]);
  const log: { write: Write; protocol: string; arrived: number; answered: number }[] = [];
  const server = createSecureServer({ key, cert, allowHTTP1: true }, async (request, response) => {
    const arrived = performance.now();
    if (request.method === "GET") {
      const script = scripts[request.url];
      response.writeHead(200, {
        "Content-Type": script ? "text/javascript" : "text/html",
        // Isolation gives performance.now() its fine resolution.
        "Cross-Origin-Opener-Policy": "same-origin",
        "Cross-Origin-Embedder-Policy": "require-corp",
      });
      response.end(script ?? "<!doctype html>");
      return;
    }
    const write = (await json(request)) as Write;
    await setTimeout(LATENCY);
    log.push({ write, protocol: request.httpVersion, arrived, answered: performance.now() });
    response.writeHead(200, {
      "Content-Type": "application/json",
      "Idempotency-Key": request.headers["idempotency-key"] ?? "",
    });
    response.end("{}");
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    log,
    url: `https://127.0.0.1:${(server.address() as AddressInfo).port}`,
    close: () => server.close(),
  };
}

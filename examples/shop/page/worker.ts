import { drainOnSync } from "handoff-client/sw";
import { options } from "./commands.js";

// Sends what is queued after the last tab has closed.
drainOnSync(options);

// The rest lets the page load without a network.
const FILES = ["/", "/icon.svg", "/shop.css", "/demo.css", "/shop.bundle.js"];

interface WorkerEvent extends Event {
  request: Request;
  waitUntil(work: Promise<unknown>): void;
  respondWith(response: Promise<Response>): void;
}

addEventListener("install", (event) =>
  (event as WorkerEvent).waitUntil(caches.open("shop").then((cache) => cache.addAll(FILES))),
);

addEventListener("fetch", (event) => {
  const { request } = event as WorkerEvent;
  const { pathname } = new URL(request.url);
  if (request.method !== "GET" || !FILES.includes(pathname)) return;
  (event as WorkerEvent).respondWith(
    fetch(request).catch(async () => (await caches.match(pathname)) ?? Response.error()),
  );
});

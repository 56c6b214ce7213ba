import { Queue } from "workbox-background-sync";
import { enqueueTimes, urlOf } from "./workload.js";

// Workbox's default sync handler is replayRequests. Calling it directly lets the queue fill first.
const queue = new Queue("bench", { onSync() {} });

globalThis.contestant = {
  fill: (count) =>
    enqueueTimes(count, (payload) => {
      const init = {
        method: "POST",
        headers: { "Content-Type": "application/json" },
        body: JSON.stringify(payload),
      };
      return queue.pushRequest({ request: new Request(urlOf(payload), init) });
    }),
  drain: () => queue.replayRequests(),
};

import { command, createOutbox } from "../../web/src/index.js";
import { enqueueTimes, urlOf, type Write } from "./workload.js";

const write = command({
  type: "write",
  entity: (p: Write) => `item:${p.entity}`,
  request: (p) => ({ url: urlOf(p), json: p }),
});
const outbox = createOutbox({ commands: [write], user: "bench" });

// Like a page that shows a count of pending writes.
outbox.subscribe(outbox.status);

globalThis.contestant = {
  fill: (count) => enqueueTimes(count, (payload) => outbox.enqueue(write, payload)),
  drain: () =>
    new Promise((resolve) => {
      const check = () => outbox.status().pending === 0 && resolve();
      outbox.subscribe(check);
      check();
    }),
};

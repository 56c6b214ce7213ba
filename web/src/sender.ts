import { backoff } from "./async/retry.js";
import { startTimer } from "./async/signal.js";
import { attempt } from "./attempt.js";
import { OUTAGE } from "./bounds.js";
import { isLive } from "./command.js";
import type { Config } from "./options.js";
import { type Entry, LEASE, type Queue } from "./queue.js";
import { sharing, type Transact } from "./store.js";

/** Decides when this tab sends which command. Every tab has one; none is the leader. */
export function createSender(
  config: Config,
  transact: Transact,
  /** The commands to send, or nothing while sending is not allowed. */
  queue: () => Queue | undefined,
  /** Tells other tabs that a command is still in flight. */
  heartbeat: (id: string) => void,
  /** An attempt has ended. */
  changed: () => void,
) {
  const flights = new Map<string, AbortController>();
  const share = sharing(transact);
  const pace = config.backoff?.base ?? 1000;
  let timer: ReturnType<typeof setTimeout> | undefined;

  /** Nothing starts before this moment on the monotonic clock. */
  let gate = 0;
  let failures = 0;
  let denials = 0;
  /** The browser says it is offline, and no answer has shown otherwise. */
  let offline = false;
  let unreachable = false;

  async function start(entry: Entry): Promise<void> {
    const { id } = entry.record;
    const controller = new AbortController();
    const deniedBefore = denials;
    flights.set(id, controller);
    const pulse = setInterval(heartbeat, LEASE / 3, id);
    try {
      const outcome = await attempt(config, transact, share, entry, !!denials, controller.signal);
      if (!outcome || controller.signal.aborted) return;
      const { reason, status } = outcome;
      if (status) offline = false;
      unreachable = reason === "network";
      if (reason === "unauthenticated") {
        // Requests that were in flight together count as one denial, and so cause one refresh.
        if (denials === deniedBefore && denials++)
          gate = performance.now() + backoff(denials, config.backoff);
      } else {
        if (deniedBefore) denials = 0;
        failures = /network|timeout|server|intercepted/.test(`${reason}`) ? failures + 1 : 0;
        if (!failures && !denials) gate = 0;
      }
    } catch (error) {
      if (controller.signal.aborted) return;
      entry.due = performance.now() + backoff(++failures, config.backoff);
      config.onError(error);
    } finally {
      flights.delete(id);
      clearInterval(pulse);
      changed();
    }
  }

  /** Starts whatever may start now, and sets the timer for the rest. */
  function pump(): void {
    clearTimeout(timer);
    const now = performance.now();
    const probing = offline || failures >= OUTAGE;
    const choosing = probing || denials;
    const slots = (denials ? 1 : config.concurrency) - flights.size;
    const ready: Entry[] = [];
    let next = Infinity;

    for (const lane of queue()?.lanes.values() ?? []) {
      const head = lane[0] as Entry;
      const { id, after } = head.record;
      if (!isLive(head.command) || after.length) continue;

      if (slots <= 0) break;
      if (gate > now) {
        next = gate;
        break;
      }
      if (flights.has(id)) {
        if (offline) break;
        continue;
      }
      if (head.due <= now) ready.push(head);
      else next = Math.min(next, head.due);
      // Offline, one command does all the probing. The rest stay unattempted: free to merge, and not ageing.
      if (offline || (!choosing && ready.length >= slots)) break;
    }
    if (choosing && ready.length) {
      // The least tried goes first, so that commands which always fail cannot pass for an outage or a lost login.
      start(ready.reduce((a, b) => (b.record.attempts < a.record.attempts ? b : a)));
      if (probing) next = gate = now + pace;
    } else ready.forEach(start);

    if (next < Infinity) timer = startTimer(changed, next - now + 1);
  }

  return {
    pump,
    /** Cuts short every wait that the server did not ask for. Offline, only `force` probes at once. */
    wake(force?: boolean): void {
      offline = navigator.onLine === false;
      gate = offline && !force ? performance.now() + 5 * pace : 0;
      failures = denials = 0;
      for (const entry of queue()?.entries.values() ?? []) {
        if (entry.record.state === "pending" && !entry.record.firm) entry.due = 0;
      }
    },
    /** Aborts the requests in flight. Their commands stay stored under the same keys. */
    abort(): void {
      for (const controller of flights.values()) controller.abort();
    },
    state: () => [offline, unreachable, denials > 0] as const,
  };
}

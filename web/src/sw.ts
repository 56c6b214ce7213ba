import type { Outbox } from "./api.js";
import { scope } from "./async/scope.js";
import { detach } from "./async/signal.js";
import { isLive } from "./command.js";
import type { OutboxOptions } from "./options.js";
import { createOutbox } from "./outbox.js";

interface SyncEvent extends Event {
  tag: string;
  waitUntil(work: Promise<unknown>): void;
}

interface SyncRegistration extends ServiceWorkerRegistration {
  sync?: { register(tag: string): Promise<void> };
}

export interface SyncOptions extends Omit<OutboxOptions, "user"> {
  /** Milliseconds for one sync event, after which the browser is asked for another. Default 120,000. */
  syncTimeout?: number;
}

const tagOf = (name = "handoff") => `handoff:${name}`;

/** Whether some entity's first command can move on without a person. */
function canSend(outbox: Outbox): boolean {
  const entities = new Set<string>();
  return outbox.list().some((command) => {
    const first = !entities.has(command.entity);
    entities.add(command.entity);
    return first && isLive(command) && command.after.length === 0;
  });
}

/** Sends as whoever last logged in. Rejects if work is left, which makes the browser sync again later. */
function drain({ syncTimeout = 120_000, ...options }: SyncOptions): Promise<void> {
  return scope(
    async ({ defer }) => {
      const outbox = createOutbox({ ...options, user: undefined });
      defer(outbox.close);
      await outbox.resume();
      await outbox.drain();
      await new Promise<void>((resolve) => {
        const check = () => {
          // With `auth`, a pause may end by a refresh; without, it takes a login.
          if (!canSend(outbox) || (outbox.status().paused && !options.auth)) resolve();
        };
        defer(outbox.subscribe(check));
        check();
      });
    },
    { timeout: syncTimeout, grace: 0 },
  );
}

/** In the service worker, at the top level: drains the queue on Background Sync. Pass the page's options. */
export function drainOnSync(options: SyncOptions): void {
  addEventListener("sync", (event) => {
    const sync = event as SyncEvent;
    if (sync.tag === tagOf(options.name)) sync.waitUntil(drain(options));
  });
}

/**
 * In the page: asks for a Background Sync whenever commands are added or the page is hidden with some pending.
 * Does nothing in browsers that have none. Returns the way to stop.
 */
export function requestSync(outbox: Outbox, onError: (error: unknown) => void = console.error): () => void {
  const workers = globalThis.navigator?.serviceWorker;
  if (!workers) return () => {};
  const lifetime = new AbortController();
  let pending = 0;
  let asking = false;

  function ask(): void {
    if (asking || pending === 0) return;
    asking = true;
    detach(
      async () => {
        const { sync }: SyncRegistration = await workers.ready;
        asking = false;
        // NotAllowedError is the user's setting, not a fault: the page still sends.
        await sync?.register(tagOf(outbox.name)).catch((error: Error) => {
          if (error.name !== "NotAllowedError") throw error;
        });
      },
      onError,
      lifetime,
    );
  }

  function follow(): void {
    const before = pending;
    pending = outbox.status().pending;
    if (pending > before) ask();
  }

  const unsubscribe = outbox.subscribe(follow);
  document.addEventListener("visibilitychange", () => document.hidden && ask(), lifetime);
  follow();
  return () => {
    unsubscribe();
    lifetime.abort();
  };
}

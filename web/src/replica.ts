import type { Outbox, Status } from "./api.js";
import { onAbort } from "./async/signal.js";
import { maySend } from "./attempt.js";
import type { Command, Receipt } from "./command.js";
import type { Config } from "./options.js";
import { createQueue, LEASE } from "./queue.js";
import { type Change, type Session, view } from "./record.js";
import { createSender } from "./sender.js";
import { allCommands, createStore, findReceipt, getSession } from "./store.js";

/** A tab can die between its commit and its message, so the others read the database this often. */
const RELOAD = 60_000;

/** What tabs tell each other: a change, or the id of a command that is still in flight. */
type Message = Change | string;

function listen<T>(listeners: Set<T>, listener: T): () => void {
  listeners.add(listener);
  return () => listeners.delete(listener);
}

/** Keeps one tab's view of the outbox in step with the database and the other tabs, and drives its sender. */
export function createReplica(config: Config, lifetime: AbortSignal) {
  const subscribers = new Set<() => void>();
  const confirmations = new Set<(command: Command, receipt: Receipt) => void>();
  /** Owns work that nobody awaits. What fails because the outbox was closed is no error. */
  const background = (work: Promise<unknown> | undefined) =>
    void work?.catch((error) => lifetime.aborted || config.onError(error));
  let queue = createQueue(config);
  let user: string | undefined;
  let session: Session | undefined;
  let channel: BroadcastChannel | undefined;
  let reloading: ReturnType<typeof setInterval> | undefined;
  let ready = false;
  let persisted = false;
  let list: readonly Command[] | undefined;
  let status: Status;

  const transact = createStore(config.name, lifetime, (change) => {
    if (!change.put[0] && !change.gone[0] && !change.session) return;
    channel?.postMessage(change);
    apply(change);
  });
  const sender = createSender(
    config,
    transact,
    () => (ready && maySend(session, user) ? queue : undefined),
    (id) => channel?.postMessage(id),
    changed,
  );

  function emit<A extends unknown[]>(listeners: Set<(...args: A) => void>, ...args: A): void {
    for (const listener of [...listeners]) {
      try {
        listener(...args);
      } catch (error) {
        config.onError(error);
      }
    }
  }

  function changed(): void {
    sender.pump();
    emit(subscribers);
  }

  function apply(change: Change): void {
    if (change.session && change.session.revision > (session?.revision ?? 0)) {
      session = change.session;
      if (maySend(session, user)) sender.wake();
      else sender.abort();
    }
    for (const record of change.put) if (record.user === user && queue.put(record)) list = undefined;
    for (const [record, receipt] of change.gone) {
      if (record.user !== user || !queue.delete(record)) continue;
      list = undefined;
      if (receipt) emit(confirmations, view(record, config), receipt);
    }
    changed();
  }

  async function reload(): Promise<void> {
    const owner = user;
    const loading = queue;
    if (!owner) return;
    // Only a command known before the read can be missing from it.
    const missing = new Map(queue.entries);

    const change = await transact(async (tx) => {
      const found: Change = { put: await allCommands(tx, owner), gone: [], session: await getSession(tx) };
      for (const { id } of found.put) missing.delete(id);
      for (const [id, { record }] of missing) found.gone.push([record, await findReceipt(tx, owner, id)]);
      return found;
    }, "relaxed");
    if (loading !== queue) return;

    change.put.sort((a, b) => a.seq - b.seq);
    apply(change);
  }

  /** Reads the database and tries to send at once. */
  async function wake(force?: boolean): Promise<void> {
    const loading = queue;
    await reload();
    if (loading !== queue || !user) return;
    ready = true;
    sender.wake(force);
    changed();
  }

  /** `ask` may show a prompt, so it waits for the first command. */
  function checkPersistence(ask?: boolean): void {
    background(
      navigator.storage?.[ask ? "persist" : "persisted"]?.().then((granted) => {
        persisted = granted;
        changed();
      }),
    );
  }

  function connect(): void {
    channel = new BroadcastChannel(`handoff:1:${config.name}`);
    channel.onmessage = ({ data }: MessageEvent<Message>) => {
      if (typeof data !== "string") return apply(data);
      const entry = queue.entries.get(data);
      if (entry?.record.state === "sending") entry.due = performance.now() + LEASE;
    };
    const resync = () => {
      sender.wake();
      background(wake());
    };
    addEventListener("online", resync, { signal: lifetime });
    addEventListener("offline", resync, { signal: lifetime });
    globalThis.document?.addEventListener("visibilitychange", () => document.hidden || resync(), {
      signal: lifetime,
    });
    reloading = setInterval(() => background(ready ? reload() : wake()), RELOAD);
    checkPersistence();
  }

  /** Shows and sends nothing of the previous user from this moment on. */
  function switchUser(next: string | undefined): void {
    if (next && !channel && !lifetime.aborted) connect();
    if (next === user) return;
    user = next;
    ready = false;
    list = undefined;
    queue = createQueue(config);
    sender.abort();
    changed();
  }

  const methods: Pick<Outbox, "name" | "list" | "status" | "subscribe" | "onConfirmed"> = {
    name: config.name,
    subscribe: (listener) => listen(subscribers, listener),
    onConfirmed: (listener) => listen(confirmations, listener),
    list() {
      list ??= [...queue.entries.values()]
        .sort((a, b) => a.record.seq - b.record.seq)
        .map((entry) => entry.command);
      return list;
    },
    status() {
      const [offline, unreachable, denied] = sender.state();
      const busy = queue.counts.pending > 0;
      const next = {
        ...queue.counts,
        ready,
        user,
        online: !offline && !(unreachable && busy),
        paused: !maySend(session, user) || (denied && busy),
        persisted,
      };
      if (JSON.stringify(next) !== JSON.stringify(status)) status = next;
      return status;
    },
  };

  onAbort(lifetime, () => {
    switchUser(undefined);
    clearInterval(reloading);
    channel?.close();
    channel = undefined;
  });

  return [
    methods,
    transact,
    background,
    wake,
    switchUser,
    checkPersistence,
    () => user,
    () => queue,
  ] as const;
}

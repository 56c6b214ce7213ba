import type { Outbox, Target } from "./api.js";
import { type Deadline, onAbort, withDeadline } from "./async/signal.js";
import { type AnyDefinition, isLive, type Receipt } from "./command.js";
import { fail, OutboxError } from "./errors.js";
import { configure, type OutboxOptions } from "./options.js";
import { isEditable, randomId, refOf, resumed, type Stored, view } from "./record.js";
import { createReplica } from "./replica.js";
import { copyPayload, guarded, readFiles, toFiles } from "./request.js";
import {
  allCommands,
  findCommand,
  findReceipt,
  getSession,
  remove,
  result,
  setSession,
  type Tx,
  under,
  update,
} from "./store.js";
import { add, finish, getFiles, rewrite } from "./writes.js";

function listen<T>(listeners: Set<T>, listener: T): () => void {
  listeners.add(listener);
  return () => listeners.delete(listener);
}

const dataUrl = (file: Blob) =>
  new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });

/** Creates an outbox, which starts sending as soon as it has a user. During server rendering it stays idle. */
export function createOutbox(options: OutboxOptions): Outbox {
  const config = configure(options);
  const replica = createReplica(config);
  const { transact, lifetime } = replica;
  let last: Promise<unknown> = Promise.resolve();
  let askedToPersist = false;

  /** Keeps the order of calls, though one of them has files to read first. */
  function inTurn<T>(task: () => Promise<T>): Promise<T> {
    const turn = last.then(task);
    last = turn.catch(() => {});
    return turn;
  }

  function owner(): string {
    lifetime.signal.throwIfAborted();
    return (
      replica.user() ?? fail("signed-out", "no user; pass one to createOutbox or call login, in a browser")
    );
  }

  const definitionOf = (type: string): AnyDefinition =>
    config.definitions.get(type) ?? fail("invalid", `"${type}" is unknown; add it to commands`);

  async function withCommand<T>(target: Target, work: (tx: Tx, record: Stored) => Promise<T>): Promise<T> {
    const user = owner();
    const { id, revision } = typeof target === "string" ? { id: target, revision: 0 } : target;
    return inTurn(() =>
      transact(async (tx) => {
        const record = (await findCommand(tx, user, id)) ?? fail("not-found", `command ${id} is gone`);
        if (revision && revision !== record.revision)
          fail("changed", `command ${id} has changed; look again`);
        return work(tx, record);
      }),
    );
  }

  /** Waits until `check`, which runs after every change, settles the wait. */
  function watch<T>(
    check: (resolve: (value: T | Promise<T>) => void) => void,
    deadline: Deadline | undefined,
  ): Promise<T> {
    const stops: (() => void)[] = [];
    return withDeadline(
      () =>
        new Promise<T>((resolve, reject) => {
          const run = () => check(resolve);
          stops.push(
            listen(replica.subscribers, run),
            onAbort(lifetime.signal, () => reject(lifetime.signal.reason)),
          );
          run();
        }),
      deadline,
    ).finally(() => {
      for (const stop of stops) stop();
    });
  }

  const outbox: Outbox = {
    name: config.name,
    list: replica.commands,
    status: replica.status,
    subscribe: (listener) => listen(replica.subscribers, () => listener()),
    onConfirmed: (listener) => listen(replica.confirmations, (...args) => listener(...args)),

    async enqueue({ type }, input, { id: given, after = [], files: blobs = {} } = {}) {
      const user = owner();
      const definition = definitionOf(type);
      const payload = guarded(type, () => copyPayload(input));
      const id = await inTurn(async () => {
        if (replica.entries().size >= config.limits.commands) {
          fail("limit", "limits.commands is reached; send or discard some");
        }
        const files = await readFiles(blobs, config);
        return transact(async (tx) => {
          if (given && ((await findCommand(tx, user, given)) || (await findReceipt(tx, user, given))))
            return given;
          const draft = { definition, user, id: given || randomId(), payload, after, files };
          return (await add(tx, config, draft, !given)).id;
        });
      });
      if (!askedToPersist) replica.checkPersistence(true);
      askedToPersist = true;
      return { id, ref: refOf(id) };
    },

    async confirmed<R>(id: string, deadline?: Deadline) {
      const user = owner();
      let receipt: Receipt | undefined;
      let ended = false;
      const stop = outbox.onConfirmed((command, given) => {
        if (command.id === id) receipt = given;
      });
      const conclude = async () => {
        await Promise.resolve();
        const command = replica.entries().get(id)?.command;
        if (command)
          fail("failed", `"${command.type}" is ${command.state}; retry, edit or discard it`, command);
        receipt ??= await transact((tx) => findReceipt(tx, user, id), "readonly");
        return (receipt ?? fail("not-found", `command ${id} was discarded or parked`)) as Receipt<R>;
      };
      return watch<Receipt<R>>((resolve) => {
        const command = replica.entries().get(id)?.command;
        if (ended || (command ? isLive(command) : replica.user() === user && !replica.status().ready)) return;
        ended = true;
        resolve(conclude());
      }, deadline).finally(stop);
    },

    retry: (target) =>
      withCommand(target, async (tx, record) => {
        const { state, payload } = view(record, config);
        if (state === "unsupported") fail("invalid", `"${record.type}" is unsupported; edit or discard it`);
        if (state === "sending") return;
        if (isEditable(record)) await rewrite(tx, config, record, definitionOf(record.type), payload);
        else update(tx, record, { ...resumed, ...(state === "unknown" && { age: 0, at: Date.now() }) });
      }),

    edit: (target, payload) =>
      withCommand(target, async (tx, record) => {
        if (!isEditable(record))
          fail("frozen", `"${record.type}" may have been applied; retry or discard it`);
        await rewrite(tx, config, record, definitionOf(record.type), payload);
      }),

    discard: (target) => withCommand(target, finish),

    files: async (id) => toFiles(await withCommand(id, getFiles)),

    async export(ids) {
      const user = owner();
      const wanted = ids && new Set(ids);
      const records = await transact((tx) => allCommands(tx, user), "readonly");
      const commands = [];
      for (const record of records.sort((a, b) => a.seq - b.seq)) {
        if (wanted && !wanted.has(record.id)) continue;
        const files: Record<string, unknown> = {};
        const attached =
          record.bytes === undefined ? {} : await transact((tx) => getFiles(tx, record), "readonly");
        for (const [field, file] of Object.entries(toFiles(attached))) {
          files[field] = { ...record.files[field], data: await dataUrl(file) };
        }
        commands.push({ ...view(record, config), files });
      }
      return new Blob([JSON.stringify({ format: 1, user, commands }, null, 2)], { type: "application/json" });
    },

    async drain(deadline) {
      await withDeadline(() => inTurn(() => replica.wake(true)), deadline);
      return watch((resolve) => {
        const { busy, drained } = replica.senderState();
        if (!busy) resolve(drained);
      }, deadline);
    },

    async login(user) {
      if (!user || typeof user !== "string") fail("invalid", "user must be a non-empty string");
      replica.switchUser(user);
      await inTurn(async () => {
        await transact(async (tx) => setSession(tx, await getSession(tx), { user }));
        if (replica.user() === user) await replica.wake();
      });
    },

    resume: () =>
      inTurn(async () => {
        const session = await transact(getSession, "readonly");
        replica.switchUser(replica.user() ?? session?.user);
        await replica.wake();
      }),

    logout({ clear } = {}) {
      const user = replica.user();
      replica.switchUser(undefined);
      return inTurn(() =>
        transact(async (tx) => {
          const session = await getSession(tx);
          const leaving = user ?? session?.user;
          // A tab that is late to log out must not end the session of the next user.
          if (!session || session.user === leaving) setSession(tx, session, {});
          if (!clear || !leaving) return;
          for (const record of await allCommands(tx, leaving)) remove(tx, record);
          const receipts = await result<number[]>(tx.receipts.index("id").getAllKeys(under(leaving)));
          for (const key of receipts) tx.receipts.delete(key);
        }),
      );
    },

    close: () => replica.close(new OutboxError("closed", "the outbox is closed")),
  };

  const { user } = options;
  if (user !== undefined && globalThis.indexedDB) replica.background(() => outbox.login(user));
  return outbox;
}

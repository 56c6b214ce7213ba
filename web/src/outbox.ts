import type { Outbox, Target } from "./api.js";
import { type Deadline, withDeadline } from "./async/signal.js";
import { type AnyDefinition, type Command, isLive, type Receipt } from "./command.js";
import { fail, OutboxError } from "./errors.js";
import { configure, type OutboxOptions } from "./options.js";
import { isEditable, randomId, refOf, resumed, type Stored, view } from "./record.js";
import { createReplica } from "./replica.js";
import { copyPayload, readFiles, toFiles } from "./request.js";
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

/** Creates an outbox, which starts sending as soon as it has a user. During server rendering it stays idle. */
export function createOutbox(options: OutboxOptions): Outbox {
  const config = configure(options);
  const { limits } = config;
  const lifetime = new AbortController();
  const [methods, transact, background, wake, switchUser, checkPersistence, currentUser, currentQueue] =
    createReplica(config, lifetime.signal);
  let last: Promise<unknown> = Promise.resolve();
  let enqueued = 0;

  /** Keeps the order of calls, though one of them has files to read first. */
  function inTurn<T>(task: () => Promise<T>): Promise<T> {
    const turn = last.then(task);
    last = turn.catch(() => {});
    return turn;
  }

  function owner(): string {
    lifetime.signal.throwIfAborted();
    return currentUser() ?? fail("signed-out", "no user; call login, in a browser");
  }

  const definitionOf = (type: string): AnyDefinition =>
    config.definitions.get(type) ?? fail("invalid", `"${type}" is unknown; add it to commands`);

  async function withCommand<T>(target: Target, work: (tx: Tx, record: Stored) => Promise<T>): Promise<T> {
    const user = owner();
    const { id = target as string, revision } = target as Partial<Command>;
    return inTurn(() =>
      transact(async (tx) => {
        const record = (await findCommand(tx, user, id)) ?? fail("not-found", `command ${id} is gone`);
        if (revision && revision !== record.revision)
          fail("changed", `command ${id} has changed; look again`);
        return work(tx, record);
      }),
    );
  }

  const outbox: Outbox = {
    ...methods,

    async enqueue({ type }, input, { id: given, after = [], files: blobs = {} } = {}) {
      const user = owner();
      const definition = definitionOf(type);
      const payload = copyPayload(input);
      const id = await inTurn(async () => {
        const { entries } = currentQueue();
        if (entries.size >= limits.commands) fail("limit", `"${type}" is over limits.commands`);
        let bytes = 0;
        for (const blob of Object.values(blobs)) bytes += blob?.size || 1;
        let total = bytes;
        if (bytes) for (const entry of entries.values()) total += entry.record.bytes;
        if (total > limits.fileBytes) fail("limit", `"${type}" is over limits.fileBytes`);
        const files = await readFiles(blobs);
        return transact(async (tx) => {
          const known = given && (await findCommand(tx, user, given));
          // Another tab may have stored it a moment ago.
          if (known) tx.change.put.push(known);
          if (known || (given && (await findReceipt(tx, user, given)))) return given as string;
          const draft = { definition, user, id: given || randomId(), payload, after, files, bytes };
          return (await add(tx, config, draft, !given)).id;
        });
      });
      if (!enqueued++) checkPersistence(true);
      return { id, ref: refOf(id) };
    },

    async confirmed<R>(id: string, deadline?: Deadline) {
      const user = owner();
      let changed = () => {};
      let receipt: Receipt | undefined;
      const stopListening = outbox.onConfirmed((command, given) => {
        if (command.id === id) receipt = given;
      });
      const unsubscribe = outbox.subscribe(() => changed());
      try {
        return await withDeadline(async () => {
          for (;;) {
            const command = currentQueue().entries.get(id)?.command;
            if (receipt || owner() !== user || (!command && outbox.status().ready)) break;
            if (command && !isLive(command)) fail("failed", `"${command.type}" is ${command.state}`, command);
            await new Promise<void>((resolve) => {
              changed = resolve;
            });
          }
          receipt ??= await transact((tx) => findReceipt(tx, user, id), "relaxed");
          return (receipt ?? fail("not-found", `command ${id} is gone`)) as Receipt<R>;
        }, deadline);
      } finally {
        stopListening();
        unsubscribe();
      }
    },

    retry: (target) =>
      withCommand(target, async (tx, record) => {
        const { state, payload } = view(record, config);
        if (state === "unsupported") fail("invalid", `"${record.type}" is ${state}; edit or discard it`);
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

    async export(commands = outbox.list()) {
      const exported = [];
      for (const command of commands) {
        const data: Record<string, unknown> = {};
        for (const field in command.files) {
          const reader = new FileReader();
          reader.readAsDataURL((await outbox.files(command.id))[field] as File);
          data[field] = await result(reader);
        }
        exported.push({ ...command, data });
      }
      return new Blob([JSON.stringify(exported)], { type: "application/json" });
    },

    drain: () => inTurn(() => wake(true)),

    async login(user) {
      if (!user || typeof user !== "string") fail("invalid", "user must be a string id");
      switchUser(user);
      await inTurn(async () => {
        await transact(async (tx) => setSession(tx, await getSession(tx), { user }));
        if (currentUser() === user) await wake();
      });
    },

    resume: () =>
      inTurn(async () => {
        const session = await transact(getSession, "relaxed");
        switchUser(currentUser() ?? session?.user);
        await wake();
      }),

    logout({ clear } = {}) {
      const user = currentUser();
      switchUser(undefined);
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

    close: () => lifetime.abort(new OutboxError("closed", "the outbox is closed")),
  };

  if (options.user !== undefined && globalThis.indexedDB) background(outbox.login(options.user));
  return outbox;
}

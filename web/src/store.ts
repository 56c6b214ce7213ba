import { onAbort, withDeadline } from "./async/signal.js";
import type { Receipt } from "./command.js";
import { fail, OutboxError } from "./errors.js";
import type { Change, Session, Stored } from "./record.js";

const STORES = ["commands", "blobs", "receipts", "meta"] as const;
const DEADLINE = { timeout: 30_000 };

/**
 * An open transaction. `blobs` holds a command's files at `[seq, FILES]` and its frozen request at
 * `[seq, REQUEST]`, apart from the row, so that listing the queue reads no bodies.
 */
export type Tx = Record<(typeof STORES)[number], IDBObjectStore> & { change: Change };
export const FILES = 0;
export const REQUEST = 1;

/**
 * Runs `work` in one transaction and resolves once that is on disk. `work` may await only its requests.
 * `"relaxed"` skips the flush, for reads and for writes that a power cut may safely undo.
 */
export type Transact = <T>(work: (tx: Tx) => Promise<T>, durability?: IDBTransactionDurability) => Promise<T>;

export const result = <T>(request: IDBRequest | FileReader): Promise<T> =>
  new Promise((resolve, reject) => {
    (request as IDBRequest).onsuccess = (request as FileReader).onload = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });

/** Every key that is an array starting with `first`. */
export const under = (first: IDBValidKey): IDBKeyRange => IDBKeyRange.bound([first], [first, []]);

export const findCommand = (tx: Tx, user: string, id: string) =>
  result<Stored | undefined>(tx.commands.index("id").get([user, id]));

export const findReceipt = (tx: Tx, user: string, id: string) =>
  result<Receipt | undefined>(tx.receipts.index("id").get([user, id]));

export const allCommands = (tx: Tx, user: string) =>
  result<Stored[]>(tx.commands.index("entity").getAll(under(user)));

export const getSession = (tx: Tx) => result<Session | undefined>(tx.meta.get("session"));

export type SharedWork<T> = (tx: Tx, session: Session | undefined) => Promise<T>;

/**
 * Returns a way to run work that shares its transaction, and so one flush, with all that comes while that waits
 * for its turn. The pieces run side by side, so they must write different rows. They commit or fail together.
 */
export function sharing(transact: Transact) {
  let waiting: SharedWork<unknown>[] = [];
  let done: Promise<unknown[]>;
  return async <T>(work: SharedWork<T>): Promise<T> => {
    const batch = waiting;
    const index = batch.push(work) - 1;
    const close = () => {
      if (waiting === batch) waiting = [];
    };
    if (!index) {
      done = transact(async (tx) => {
        const session = await getSession(tx);
        close();
        const values = await Promise.all(batch.map((work) => work(tx, session)));
        // Saves a round trip. Before any answer it could not be called off behind another tab's transaction.
        tx.commands.transaction.commit();
        return values;
      }).finally(close);
    }
    return (await done)[index] as T;
  };
}

export type Share = ReturnType<typeof sharing>;

export function setSession(tx: Tx, previous: Session | undefined, next: Omit<Session, "revision">): void {
  // With the clock in it, the revision still grows after the browser has wiped the database.
  tx.change.session = { ...next, revision: Math.max((previous?.revision ?? 0) + 1, Date.now()) };
  tx.meta.put(tx.change.session, "session");
}

export function update(tx: Tx, record: Stored, fields: Partial<Stored>): Stored {
  const next = { ...record, ...fields, revision: record.revision + 1 };
  tx.commands.put(next);
  tx.change.put.push(next);
  return next;
}

export function remove(tx: Tx, record: Stored, receipt?: Receipt): void {
  tx.commands.delete(record.seq);
  tx.blobs.delete(under(record.seq));
  tx.change.gone.push([record, receipt]);
}

function createSchema(db: IDBDatabase): void {
  const commands = db.createObjectStore("commands", { keyPath: "seq", autoIncrement: true });
  commands.createIndex("id", ["user", "id"], { unique: true });
  commands.createIndex("entity", ["user", "entity"]);
  commands.createIndex("after", "after", { multiEntry: true });
  db.createObjectStore("receipts", { autoIncrement: true }).createIndex("id", ["user", "id"]);
  db.createObjectStore("blobs");
  db.createObjectStore("meta");
}

/** Opens the database on first use, and again after any failure. `committed` gets each transaction's change. */
export function createStore(
  name: string,
  lifetime: AbortSignal,
  committed: (change: Change) => void,
): Transact {
  let connection: Promise<IDBDatabase> | undefined;

  function disconnect(): void {
    connection?.then(
      (db) => db.close(),
      () => {},
    );
    connection = undefined;
  }

  async function open(): Promise<IDBDatabase> {
    const version = 1;
    const request = indexedDB.open(name, version);
    request.onupgradeneeded = () => createSchema(request.result);
    const db = await result<IDBDatabase>(request);
    db.onclose = db.onversionchange = disconnect;
    return db;
  }

  async function begin(durability: IDBTransactionDurability): Promise<IDBTransaction> {
    connection ??= open();
    return (await connection).transaction(STORES, "readwrite", { durability });
  }

  const transact: Transact = async (work, durability = "strict") => {
    lifetime.throwIfAborted();
    const change: Change = { put: [], gone: [] };
    let native: IDBTransaction | undefined;
    try {
      // Safari closes connections without an event, so a failure gets a second try on a new one.
      const again = () => {
        disconnect();
        return begin(durability);
      };
      const begun = await withDeadline(() => begin(durability).catch(again), DEADLINE);
      native = begun;
      const tx = { change } as Tx;
      for (const store of STORES) tx[store] = native.objectStore(store);
      const done = new Promise((resolve, reject) => {
        begun.oncomplete = resolve;
        begun.onabort = reject;
      });
      const outcome = Promise.all([work(tx), done]);
      const [value] = await withDeadline(() => outcome, DEADLINE).catch((error) => {
        try {
          begun.abort();
        } catch {
          // A commit that has begun cannot be called off, so only its outcome tells whether anything was saved.
          return outcome;
        }
        throw error;
      });
      committed(change);
      return value;
    } catch (thrown) {
      const error = native?.error ?? (thrown as Error);
      if (error instanceof OutboxError) throw error;
      return fail(error?.name === "QuotaExceededError" ? "quota" : "storage", `IndexedDB: ${error}`, error);
    }
  };

  onAbort(lifetime, disconnect);
  return transact;
}

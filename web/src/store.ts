import { withDeadline } from "./async/signal.js";
import type { Receipt } from "./command.js";
import { fail, OutboxError } from "./errors.js";
import type { Change, Session, Stored } from "./record.js";

const VERSION = 1;
const STORES = ["commands", "blobs", "receipts", "meta"] as const;
const TIMEOUT = 30_000;

/**
 * An open transaction. `blobs` holds a command's files at `[seq, FILES]` and its frozen request at
 * `[seq, REQUEST]`, apart from the row, so that listing the queue reads no bodies.
 */
export type Tx = Record<(typeof STORES)[number], IDBObjectStore> & Change;
export const FILES = 0;
export const REQUEST = 1;

/** Runs `work` in one transaction and resolves once that is on disk. `work` may await only its requests. */
export type Transact = <T>(work: (tx: Tx) => Promise<T>, mode?: IDBTransactionMode) => Promise<T>;

export const result = <T>(request: IDBRequest): Promise<T> =>
  new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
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

export function setSession(tx: Tx, previous: Session | undefined, next: Omit<Session, "revision">): void {
  tx.session = { ...next, revision: (previous?.revision ?? 0) + 1 };
  tx.meta.put(tx.session, "session");
}

export function update(tx: Tx, record: Stored, fields: Partial<Stored>): Stored {
  const next = { ...record, ...fields, revision: record.revision + 1 };
  tx.commands.put(next);
  tx.put.push(next);
  return next;
}

export function remove(tx: Tx, record: Stored, receipt?: Receipt): void {
  tx.commands.delete(record.seq);
  tx.blobs.delete(under(record.seq));
  tx.gone.push([record, receipt]);
}

function createSchema(db: IDBDatabase): void {
  const commands = db.createObjectStore("commands", { keyPath: "seq", autoIncrement: true });
  commands.createIndex("id", ["user", "id"], { unique: true });
  commands.createIndex("entity", ["user", "entity"]);
  commands.createIndex("after", "after", { multiEntry: true });
  commands.createIndex("bytes", "bytes");
  db.createObjectStore("receipts", { autoIncrement: true }).createIndex("id", ["user", "id"]);
  db.createObjectStore("blobs");
  db.createObjectStore("meta");
}

/** Opens the database on first use, and again after any failure. `committed` gets each transaction's change. */
export function createStore(
  name: string,
  committed: (change: Change) => void,
): [Transact, close: () => void] {
  let connection: Promise<IDBDatabase> | undefined;
  let closed = false;

  function disconnect(): void {
    connection?.then(
      (db) => db.close(),
      () => {},
    );
    connection = undefined;
  }

  async function open(): Promise<IDBDatabase> {
    const request = indexedDB.open(name, VERSION);
    request.onupgradeneeded = () => createSchema(request.result);
    const db = await result<IDBDatabase>(request);
    db.onclose = db.onversionchange = disconnect;
    return db;
  }

  async function begin(mode: IDBTransactionMode): Promise<IDBTransaction> {
    if (closed) fail("closed", "the outbox is closed");
    connection ??= open();
    const opening = connection;
    const db = await withDeadline(() => opening, { timeout: TIMEOUT });
    return db.transaction(STORES, mode, { durability: "strict" });
  }

  const transact: Transact = async (work, mode = "readwrite") => {
    const change: Change = { put: [], gone: [] };
    let timer: ReturnType<typeof setTimeout> | undefined;
    let abort: (() => void) | undefined;
    try {
      // Safari closes connections without an event.
      const native = await begin(mode).catch(() => {
        disconnect();
        return begin(mode);
      });
      abort = () => {
        try {
          native.abort();
        } catch {
          // It has ended or is committing, and its own event tells which.
        }
      };
      timer = setTimeout(abort, TIMEOUT);
      const done = new Promise((resolve, reject) => {
        native.oncomplete = resolve;
        native.onabort = () => reject(native.error);
      });
      const tx = { ...change } as Tx;
      for (const store of STORES) tx[store] = native.objectStore(store);
      const [value] = await Promise.all([work(tx), done]).catch((error) => {
        throw native.error ?? error;
      });
      committed({ ...change, session: tx.session });
      return value;
    } catch (error) {
      abort?.();
      if (error instanceof OutboxError) throw error;
      return (error as Error | null)?.name === "QuotaExceededError"
        ? fail("quota", "storage is full and nothing was saved; free some space", error)
        : fail("storage", `IndexedDB "${name}" failed and nothing was saved: ${error}`, error);
    } finally {
      clearTimeout(timer);
    }
  };

  return [
    transact,
    () => {
      closed = true;
      disconnect();
    },
  ];
}

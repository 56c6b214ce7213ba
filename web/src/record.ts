import type { Command, FileInfo, Problem, Receipt, State } from "./command.js";
import type { Config } from "./options.js";
import { copyPayload } from "./request.js";

// These shapes are on users' disks. Changing one needs a new database version in store.ts.

/** A row of the `commands` store. */
export interface Stored {
  /** The place in the queue, given by IndexedDB, so that no clock decides the order. */
  seq: number;
  id: string;
  user: string;
  key: string;
  revision: number;
  type: string;
  version: number;
  payload: unknown;
  entity: string;
  after: string[];
  files: Record<string, FileInfo>;
  /** The size of the files, each counted as at least one byte. */
  bytes: number;
  createdAt: number;
  state: Exclude<State, "unsupported">;
  problem?: Problem | undefined;
  attempts: number;
  /** Unechoed 4xx answers under this key. */
  strikes: number;
  rebases: number;
  /** The wall clock at the last attempt or answer. */
  at: number;
  /** Milliseconds from the first attempt to `at`, summed in steps so that a clock set back takes none away. */
  age: number;
  /** Milliseconds to wait from `at`. */
  wait: number;
  /** The server asked for that wait, so a reconnect does not cut it short. */
  firm?: boolean;
}

/** A request with every byte fixed. */
export interface Frozen {
  method: string;
  url: string;
  headers: Record<string, string>;
  body: ArrayBuffer;
}

export type StoredFiles = Record<string, FileInfo & { data: ArrayBuffer }>;

/** Who is logged in, for all tabs and the service worker. */
export interface Session {
  revision: number;
  user?: string | undefined;
  /** A 401 came and nothing can refresh the credentials. */
  expired?: boolean;
}

/** What one transaction did or found. Other tabs get the same value. */
export interface Change {
  put: Stored[];
  gone: [Stored, Receipt | undefined][];
  session?: Session | undefined;
}

/** 128 random bits. `randomUUID` is missing on plain HTTP. */
export const randomId = (): string => crypto.getRandomValues(new BigUint64Array(2)).join("-");

/** The fields of a command that was never attempted. */
export const unattempted = () => ({ ...resumed, key: randomId(), attempts: 0, age: 0, at: Date.now() });

/** The fields of a command that may be sent at once. */
export const resumed = { state: "pending", problem: undefined, strikes: 0, wait: 0, firm: false } as const;

export const refOf = (id: string): string => `~ref~${id}~`;

/** Only an echoed refusal proves that an attempted key had no effect. */
export const isEditable = ({ attempts, problem }: Stored): boolean =>
  !attempts || problem?.reason === "refused" || problem?.reason === "conflict";

export const isOverdue = (record: Stored, config: Config): boolean =>
  record.bytes > 0 && Date.now() - record.createdAt > config.limits.fileAge;

/** The command as this version of the app reads it. Nothing is written: another tab may run another version. */
export function view(record: Stored, config: Config): Command {
  const definition = config.definitions.get(record.type);
  const current = definition?.version ?? 1;
  let { payload, version } = record;
  if (version < current && definition?.migrate) {
    try {
      payload = definition.migrate(copyPayload(payload), version);
      version = current;
    } catch (error) {
      config.onError(error);
    }
  }
  return {
    ...record,
    payload,
    version,
    ref: refOf(record.id),
    state: definition && version === current ? record.state : "unsupported",
    optimistic: definition?.optimistic !== false,
    editable: isEditable(record),
    overdue: isOverdue(record, config),
  };
}

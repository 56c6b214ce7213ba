/** The id that the server gave to something it created. */
export type ServerId = string | number;

/** The request for a command. Give at most one of `json`, `form` and `body`. */
export interface CommandRequest {
  /** Default `POST`. */
  method?: "POST" | "PUT" | "PATCH" | "DELETE";
  /** Resolved against the outbox's `baseUrl`, and on its origin. */
  url: string;
  /** Stored with the command, so no credentials: those come from `auth`. */
  headers?: Record<string, string>;
  json?: unknown;
  /** Sent as `multipart/form-data`. Fields that are `undefined` are left out. */
  form?: Record<string, string | Blob | undefined>;
  body?: string | Blob | URLSearchParams | undefined;
}

/** An answer of the server. `body` is parsed if it is JSON, and text otherwise. */
export interface Reply<Body = unknown> {
  status: number;
  body: Body;
  etag?: string | undefined;
}

/** One kind of write. `P`, the payload, is plain JSON that states the intent; `R` is the body of the answer. */
export interface Definition<P, R = unknown> {
  /** The name under which commands are stored. */
  type: string;
  /** Raise it when the payload's shape changes. Default 1. */
  version?: number;
  /** What the command changes. Each entity goes in order, different ones in parallel. Default: one shared queue. */
  entity?(payload: P, command: { ref: string }): string;
  /** Must be pure: it runs at enqueue as a check, and again before the first attempt. */
  request(payload: P, command: { files: Record<string, File> }): CommandRequest;
  /** Merges a command into the entity's last one, if that is of this type and was never attempted. */
  coalesce?(older: P, newer: P): P;
  /** Brings a payload stored by an earlier `version` up to date. */
  migrate?(payload: unknown, version: number): P;
  /** Marks a create: picks the id that replaces this command's `ref` in its dependants. */
  serverId?(body: R): ServerId;
  /** On a conflict, returns the payload to send under a new key, or `undefined` to leave it to the user. */
  rebase?(payload: P, conflict: Reply, signal: AbortSignal): P | undefined | PromiseLike<P | undefined>;
  /** `false` keeps the command out of overlays until the server confirms it. Default `true`. */
  optimistic?: boolean;
}

/** A definition with any payload. */
export type AnyDefinition = Definition<unknown, unknown>;

/** Defines a kind of write and infers its payload type. */
export const command = <P, R = unknown>(definition: Definition<P, R>): Definition<P, R> => definition;

/**
 * `pending` and `sending` commands move on by themselves. The others wait for a person:
 * - `conflict`: the server refused with 409 or 412.
 * - `failed`: see `problem`.
 * - `unknown`: it was attempted longer ago than the server remembers keys, so a resend could apply it twice.
 * - `unsupported`: this version of the app cannot read it.
 */
export type State = "pending" | "sending" | "conflict" | "failed" | "unknown" | "unsupported";

export type Reason =
  | "network"
  | "timeout"
  | "server"
  | "in-flight"
  | "unauthenticated"
  | "intercepted"
  | "blocked"
  | "protocol"
  | "refused"
  | "conflict"
  | "invalid"
  | "dependency"
  | "expired";

/** Why a command is not confirmed yet, with the answer if there was one. */
export interface Problem extends Partial<Reply> {
  reason: Reason;
}

export interface FileInfo {
  name: string;
  type: string;
  size: number;
}

/** A stored command, as of one moment. */
export interface Command<P = unknown> {
  /** Stays the same through edits, retries and rebases. */
  readonly id: string;
  /** Stands for the server id of what this command creates. Put it in other payloads as a whole string. */
  readonly ref: string;
  /** The `Idempotency-Key`. */
  readonly key: string;
  /** Grows with every change. */
  readonly revision: number;
  readonly type: string;
  readonly version: number;
  readonly payload: P;
  readonly entity: string;
  /** Ids of unconfirmed commands that this one waits for. */
  readonly after: readonly string[];
  readonly files: Readonly<Record<string, FileInfo>>;
  readonly createdAt: number;
  readonly state: State;
  /** Attempts under the present key. */
  readonly attempts: number;
  readonly problem?: Problem | undefined;
  readonly optimistic: boolean;
  /** The server has certainly not applied it, so `edit` is allowed. */
  readonly editable: boolean;
  /** Its files are older than `limits.fileAge`. It is kept and sent all the same. */
  readonly overdue: boolean;
}

/** The server's confirmation of a command. */
export interface Receipt<R = unknown> extends Reply<R> {
  serverId?: ServerId | undefined;
}

/** Whether a command moves on without a person. */
export const isLive = ({ state }: { state: State }): boolean => state === "pending" || state === "sending";

/** Whether `command` is of the given kind, with a payload that this version of the app can read. */
export const isCommand = <P, R>(command: Command, definition: Definition<P, R>): command is Command<P> =>
  command.type === definition.type && command.state !== "unsupported";

import type { Deadline } from "./async/signal.js";
import type { Command, Definition, Receipt } from "./command.js";

export interface EnqueueOptions {
  /** Stored with the command, as bytes, in the same transaction. */
  files?: Record<string, Blob>;
  /** Ids of commands that must be confirmed first. Refs in the payload add theirs. */
  after?: readonly string[];
  /** Makes enqueueing repeatable: nothing is added if this id is stored or among the last 10,000 confirmed. */
  id?: string | undefined;
}

/** Names a stored command. */
export type Ticket = Pick<Command, "id" | "ref">;

/** An id, or a listed command. With a command, the call fails as `changed` if another tab got there first. */
export type Target = string | Pick<Command, "id" | "revision">;

export interface Status {
  /** The user's stored commands are loaded. */
  readonly ready: boolean;
  readonly user: string | undefined;
  /** Commands that move on by themselves, those in flight included. */
  readonly pending: number;
  readonly sending: number;
  /** Commands that wait for a person. */
  readonly stuck: number;
  /** Commands whose files are older than `limits.fileAge`. */
  readonly overdue: number;
  /** False when pending commands find no network, or the browser says so and no answer disproves it. */
  readonly online: boolean;
  /** Sending waits for this user to log in, or for fresh credentials. */
  readonly paused: boolean;
  /** The browser has promised not to evict the storage. It is asked at the first enqueue. */
  readonly persisted: boolean;
}

/** The methods do not use `this`, so they can be passed around. */
export interface Outbox {
  /** The name of the database. */
  readonly name: string;
  /** Resolves once the command is on disk. Calls are stored in the order they are made. */
  enqueue<P, R>(definition: Definition<P, R>, payload: NoInfer<P>, options?: EnqueueOptions): Promise<Ticket>;
  /** Resolves when the server confirms the command. Rejects when it needs a person or is discarded. */
  confirmed<R = unknown>(id: string, deadline?: Deadline): Promise<Receipt<R>>;
  /** The user's commands, oldest first. The array stays the same until they change. */
  list(): readonly Command[];
  /** The object stays the same until one of its fields changes. */
  status(): Status;
  /** Calls `listener` when the list or the status may have changed, in any tab. Returns the way to stop. */
  subscribe(listener: () => void): () => void;
  /** Calls `listener` for each confirmation in any tab, before subscribers hear of it. Returns the way to stop. */
  onConfirmed(listener: (command: Command, receipt: Receipt) => void): () => void;
  /** Sends a command again: under a new key after the server's own refusal, otherwise under the same. */
  retry(target: Target): Promise<void>;
  /** Replaces the payload of an `editable` command. It keeps its place and gets a new key. */
  edit(target: Target, payload: unknown): Promise<void>;
  /** Removes a command. Its dependants are kept, as failed. An attempt already made may still take effect. */
  discard(target: Target): Promise<void>;
  /** A command's attached files. */
  files(id: string): Promise<Record<string, File>>;
  /** These commands (default: all listed) as a JSON file, each with its files as data URLs under `data`. */
  export(commands?: readonly Command[]): Promise<Blob>;
  /** Starts sending now, without waiting out a backoff. Does not wait for the answers. */
  drain(): Promise<void>;
  /** Says who is logged in, for all tabs, and ends a pause. */
  login(user: string): Promise<void>;
  /** Carries on as whoever last logged in: for a worker, or a start without a network. */
  resume(): Promise<void>;
  /** Stops sending in all tabs. The user's commands are parked until they log in again, or deleted by `clear`. */
  logout(options?: { clear?: boolean }): Promise<void>;
  /** Aborts requests and releases every timer, listener and connection. Commands stay stored. */
  close(): void;
}

import type { Backoff } from "./async/retry.js";
import { DAY } from "./bounds.js";
import type { AnyDefinition, Reply } from "./command.js";
import { fail } from "./errors.js";

export interface Credentials {
  /** Whose credentials these are. Only that user's commands are sent with them. */
  user: string;
  headers?: Record<string, string>;
}

export interface Limits {
  /** Stored commands of one user. Default 50,000. */
  commands: number;
  /** Characters of one payload as JSON. Default 1,000,000. */
  payloadLength: number;
  /** Bytes of all the files attached to one user's commands. Default 100,000,000. */
  fileBytes: number;
  /** Milliseconds after which a command with files is `overdue`. Default 7 days. */
  fileAge: number;
}

export interface OutboxOptions {
  /** Every kind of command, so that stored ones can be sent after a reload. */
  commands: readonly AnyDefinition[];
  /** Who is logged in. Leave it out and call `login` if that is not known yet. */
  user?: string | undefined;
  /** Called before each request, with `refresh` after a 401. Return `null` when nobody is logged in. */
  auth?(context: {
    refresh: boolean;
    signal: AbortSignal;
  }): Credentials | null | PromiseLike<Credentials | null>;
  /** Where requests go. Default: the page's origin. */
  baseUrl?: string;
  /** Whether cookies are sent, as for `fetch`. Default `same-origin`. */
  credentials?: RequestCredentials;
  /** For a server that does not echo the key: whether this answer is the server's own, and final. */
  confirm?(reply: Reply & { headers: Headers }): boolean;
  /** Milliseconds that the server keeps keys, until it publishes a figure. Default 30 days. */
  retention?: number;
  /** The IndexedDB database. Outboxes with one name share one queue. Default `handoff`. */
  name?: string;
  /** Requests in flight from one tab. Default 16. */
  concurrency?: number;
  /** Milliseconds for a request; each attempt adds one for every 16 bytes of its body. Default 30,000. */
  timeout?: number;
  backoff?: Backoff;
  limits?: Partial<Limits>;
  /** Gets the errors of background work. Default `console.error`. */
  onError?(error: unknown): void;
}

export function configure(options: OutboxOptions) {
  const {
    name = "handoff",
    concurrency = 16,
    timeout = 30_000,
    retention = 30 * DAY,
    onError = console.error,
  } = options;
  const limits: Limits = {
    commands: 50_000,
    payloadLength: 1_000_000,
    fileBytes: 100_000_000,
    fileAge: 7 * DAY,
    ...options.limits,
  };
  for (const [option, value] of Object.entries({ concurrency, timeout, retention, ...limits })) {
    if (!(value >= 1)) fail("invalid", `${option} must be at least 1`);
  }
  const definitions = new Map<string, AnyDefinition>();
  for (const definition of options.commands) {
    const { type, coalesce, entity } = definition;
    if (definitions.has(type)) fail("invalid", `"${type}" is defined twice; rename one`);
    if (coalesce && !entity) fail("invalid", `"${type}" needs an entity to coalesce`);
    definitions.set(type, definition);
  }
  return { ...options, name, concurrency, timeout, retention, limits, definitions, onError };
}

/** The options with their defaults filled in. */
export type Config = ReturnType<typeof configure>;

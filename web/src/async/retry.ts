import { type Deadline, delay, settle } from "./signal.js";

/** Exponential backoff, in milliseconds. */
export interface Backoff {
  /** The ceiling of the first wait. Default 1,000. */
  base?: number;
  /** The ceiling of every wait. Default 60,000. */
  max?: number;
}

export interface RetryOptions extends Backoff, Deadline {
  /** Attempts in all. Default 5. */
  attempts?: number;
  /** Milliseconds for each attempt. Bound the whole with an outer `withDeadline`. */
  timeout?: number | undefined;
  /** Whether another attempt can help. Default: always. A cancellation is never retried. */
  when?: (error: unknown, attempt: number) => boolean;
  /** The `Retry-After` value that came with an error. Default: that header of a thrown `Response`. */
  retryAfter?: (error: unknown) => string | null | undefined;
}

/** The wait after failure number `attempt` (from 1): a random point in the upper half of the ceiling. */
export function backoff(attempt: number, { base = 1000, max = 60_000 }: Backoff = {}): number {
  return (Math.min(max, base * 2 ** Math.min(attempt - 1, 40)) * (1 + Math.random())) / 2;
}

/**
 * The milliseconds that a `Retry-After` value asks for, or 0. Pass the response's `Date` header as `date`
 * so that a wrong device clock does not matter.
 */
export function parseRetryAfter(value: string | null | undefined, date?: string | null): number {
  const seconds = Number(value);
  const ms = Number.isNaN(seconds)
    ? Date.parse(`${value}`) - (Date.parse(`${date}`) || Date.now())
    : seconds * 1000;
  return Math.max(ms || 0, 0);
}

/** Calls `task` until it succeeds, and rejects with its last error. */
export async function retry<T>(
  task: (signal: AbortSignal, attempt: number) => T | PromiseLike<T>,
  options: RetryOptions = {},
): Promise<T> {
  const { attempts = 5, when, retryAfter, signal } = options;
  for (let attempt = 1; ; attempt++) {
    const result = await settle((inner) => task(inner, attempt), options);
    if (result.status === "ok") return result.value;
    const { status, error } = result;
    if (
      status === "cancelled" ||
      signal?.aborted ||
      attempt >= attempts ||
      when?.(error, attempt) === false
    ) {
      throw error;
    }
    const headers = error instanceof Response ? error.headers : undefined;
    const asked = parseRetryAfter(retryAfter?.(error) ?? headers?.get("Retry-After"), headers?.get("Date"));
    await delay(Math.max(asked, backoff(attempt, options)), signal);
  }
}

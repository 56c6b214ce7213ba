import { type Deadline, linkSignal, settle, type Task, withDeadline } from "./signal.js";

export interface ScopeOptions extends Deadline {
  /** What a failed required task does to the others: `"cancel"` them (default) or `"wait"` for them. */
  siblings?: "cancel" | "wait";
  /** Milliseconds that aborted tasks get to unwind before the clean-ups run without them. Default 1,000. */
  grace?: number;
}

/** An optional task that failed or ran into its own timeout. */
export interface Warning {
  name: string;
  status: "timeout" | "failed";
  error: unknown;
}

export interface Scope {
  /** Aborted when the scope is cancelled, times out, fails or ends. */
  readonly signal: AbortSignal;
  readonly warnings: readonly Warning[];
  /** Starts a task whose failure fails the scope, awaited or not. */
  required<T>(task: Task<T>, deadline?: Pick<Deadline, "timeout">): Promise<T>;
  /** Starts a task whose failure is a warning and yields `undefined`. A cancellation still rejects. */
  optional<T>(name: string, task: Task<T>, deadline?: Pick<Deadline, "timeout">): Promise<T | undefined>;
  /** Adds a clean-up. They run last to first, after every task, however the scope ends. */
  defer(cleanUp: () => unknown): void;
}

/**
 * Runs `body` and settles once it, every task it started and every clean-up have. Rejects with the first
 * error; failed clean-ups are added to it in an `AggregateError`.
 */
export async function scope<T>(
  body: (scope: Scope) => T | PromiseLike<T>,
  options: ScopeOptions = {},
): Promise<T> {
  const { signal, abort } = linkSignal(options);
  const running = new Set<Promise<unknown>>();
  const unwinding = new Set<Promise<unknown>>();
  const cleanUps: (() => unknown)[] = [];
  const warnings: Warning[] = [];
  const errors: unknown[] = [];
  let ended = false;

  function assertOpen(): void {
    if (ended) throw new Error("this scope has ended; start tasks before its body returns");
  }

  function own<V>(start: () => Promise<V>): Promise<V> {
    assertOpen();
    const task = start();
    const watched: Promise<unknown> = task
      .catch((error: unknown) => {
        if (errors.length === 0) errors.push(error);
        if (options.siblings !== "wait") abort(new DOMException("a sibling task failed", "AbortError"));
      })
      .finally(() => running.delete(watched));
    running.add(watched);
    return task;
  }

  /** An aborted task's promise rejects at once, while its own `finally` blocks may still be running. */
  function tracked<V>(task: Task<V>): Task<V> {
    return (inner) => {
      const work = Promise.resolve(task(inner));
      const over: Promise<unknown> = Promise.allSettled([work]).then(() => unwinding.delete(over));
      unwinding.add(over);
      return work;
    };
  }

  const handle: Scope = {
    signal,
    warnings,
    required: (task, deadline) => own(() => withDeadline(tracked(task), { ...deadline, signal })),
    optional: (name, task, deadline) =>
      own(async () => {
        const result = await settle(tracked(task), { ...deadline, signal });
        if (result.status === "ok") return result.value;
        if (result.status === "cancelled" || signal.aborted) throw result.error;
        warnings.push({ name, status: result.status, error: result.error });
        return undefined;
      }),
    defer(cleanUp) {
      // A task that outran the cancellation may acquire something late; it is still released.
      if (ended) cleanUp();
      else cleanUps.push(cleanUp);
    },
  };

  const value = handle.required(() => body(handle));
  while (running.size > 0) await Promise.all(running);
  ended = true;
  abort();
  await settle(() => Promise.all(unwinding), { timeout: options.grace ?? 1000 });
  for (const cleanUp of cleanUps.reverse()) {
    try {
      await cleanUp();
    } catch (error) {
      errors.push(error);
    }
  }
  if (errors.length > 1) throw new AggregateError(errors, "a scope's clean-up failed");
  if (errors.length > 0) throw errors[0];
  return value;
}

import { type Deadline, withDeadline } from "./signal.js";

/**
 * Lets concurrent callers with the same key share one run of `load`. Each caller leaves by its own deadline,
 * and the run is aborted when the last one has left. Nothing is cached.
 */
export function shared<T, K = void>(
  load: (key: K, signal: AbortSignal) => T | PromiseLike<T>,
): (key: K, deadline?: Deadline) => Promise<T> {
  const runs = new Map<K, { result: Promise<T>; controller: AbortController; observers: number }>();

  function start(key: K) {
    const controller = new AbortController();
    const result = withDeadline((signal) => load(key, signal), controller).finally(() => {
      if (runs.get(key)?.controller === controller) runs.delete(key);
    });
    const run = { result, controller, observers: 0 };
    runs.set(key, run);
    return run;
  }

  return async (key, deadline) => {
    deadline?.signal?.throwIfAborted();
    const run = runs.get(key) ?? start(key);
    run.observers++;
    // The run may be aborted after every observer has gone, and then nobody else holds its rejection.
    run.result.catch(() => {});
    try {
      return await withDeadline(() => run.result, deadline);
    } finally {
      if (--run.observers === 0 && runs.get(key) === run) {
        runs.delete(key);
        run.controller.abort();
      }
    }
  };
}

import { type Deadline, onAbort, type Task, withDeadline } from "./signal.js";

export function assertCount(name: string, value: number): void {
  if (!Number.isInteger(value) || value < 1) {
    throw new RangeError(`${name} is ${value}; use a whole number from 1`);
  }
}

/**
 * Returns a function that runs at most `concurrency` tasks at once, in the order of the calls. Past
 * `maxWaiting` queued tasks (default 10,000) it rejects. A task's deadline includes its time in the queue.
 */
export function limit(
  concurrency: number,
  { maxWaiting = 10_000 }: { maxWaiting?: number } = {},
): <T>(task: Task<T>, deadline?: Deadline) => Promise<T> {
  assertCount("concurrency", concurrency);
  const waiting = new Set<() => void>();
  let active = 0;

  // The slot is held until the task itself ends, so one that ignores its signal cannot exceed the limit.
  async function run<T>(task: Task<T>, signal: AbortSignal): Promise<T> {
    active++;
    try {
      return await (async () => task(signal))();
    } finally {
      active--;
      waiting.values().next().value?.();
    }
  }

  return <T>(task: Task<T>, deadline?: Deadline) =>
    withDeadline((signal) => {
      if (active < concurrency) return run(task, signal);
      if (waiting.size >= maxWaiting) {
        throw new RangeError(`${maxWaiting} tasks are already waiting; await some, or raise maxWaiting`);
      }
      return new Promise<T>((resolve, reject) => {
        const start = () => {
          waiting.delete(start);
          unlink();
          resolve(run(task, signal));
        };
        waiting.add(start);
        const unlink = onAbort(signal, () => {
          waiting.delete(start);
          reject(signal.reason);
        });
      });
    }, deadline);
}

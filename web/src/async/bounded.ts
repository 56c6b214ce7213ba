import { assertCount } from "./limit.js";
import { type Deadline, linkSignal, onAbort, type Result, settle } from "./signal.js";

export interface BoundedOptions<T> extends Deadline {
  /** Values that may wait for the consumer. Default 16. */
  capacity?: number;
  /** A second bound on the waiting values. One value larger than `max` passes alone. */
  bytes?: { max: number; of: (value: T) => number };
}

/**
 * Iterates over what `produce` pushes. `push` resolves when the buffer has taken the value, so a slow consumer
 * slows the producer; await each push. The producer starts on the first read and is aborted when the consumer
 * leaves. If it fails, the consumer gets the buffered values and then the error.
 */
export function bounded<T>(
  produce: (push: (value: T) => Promise<void>, signal: AbortSignal) => unknown,
  options: BoundedOptions<T> = {},
): AsyncIterableIterator<T> {
  const { capacity = 16, bytes } = options;
  assertCount("capacity", capacity);
  const buffer: { value: T; size: number }[] = [];
  const sleepers: (() => void)[] = [];
  const changed = () => new Promise<void>((resolve) => sleepers.push(resolve));
  const wake = () => {
    for (const resolve of sleepers.splice(0)) resolve();
  };
  let used = 0;
  let blocked = false;
  let left = false;
  let stop: (() => void) | undefined;

  async function push(value: T, signal: AbortSignal): Promise<void> {
    if (blocked) throw new RangeError("the buffer is full and a push is already waiting; await each push");
    const size = bytes?.of(value) ?? 0;
    const full = () => buffer.length >= capacity || (bytes && buffer.length > 0 && used + size > bytes.max);
    while (full() && !signal.aborted) {
      blocked = true;
      await changed();
      blocked = false;
    }
    signal.throwIfAborted();
    buffer.push({ value, size });
    used += size;
    wake();
  }

  async function* read(): AsyncGenerator<T, void> {
    const { signal, abort } = linkSignal(options);
    stop = abort;
    onAbort(signal, wake);
    let end: Result<unknown> | undefined;
    const producing = settle(() => produce((value) => push(value, signal), signal), { signal }).then(
      (result) => {
        end = result;
        wake();
      },
    );
    try {
      while (!left) {
        signal.throwIfAborted();
        const next = buffer.shift();
        if (next) {
          used -= next.size;
          wake();
          yield next.value;
        } else if (!end) await changed();
        else if (end.status === "ok") return;
        else throw end.error;
      }
    } finally {
      abort();
      await producing;
    }
  }

  const reader = read();
  return {
    next: () => reader.next(),
    // A generator queues `return` behind a waiting `next`, which a silent producer would never release.
    return() {
      left = true;
      stop?.();
      return reader.return();
    },
    [Symbol.asyncIterator]() {
      return this;
    },
  };
}

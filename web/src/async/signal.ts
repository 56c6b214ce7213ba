/** What ends a piece of work early. */
export interface Deadline {
  /** The caller's cancellation. */
  signal?: AbortSignal | undefined;
  /** Milliseconds until the work is aborted with a `TimeoutError`. */
  timeout?: number | undefined;
}

/** Work that stops when its signal is aborted. */
export type Task<T> = (signal: AbortSignal) => T | PromiseLike<T>;

/** How a task ended. */
export type Result<T> =
  { status: "ok"; value: T } | { status: "cancelled" | "timeout" | "failed"; error: unknown };

/** A signal that follows a caller and a timeout. */
export interface LinkedSignal {
  signal: AbortSignal;
  abort(reason?: unknown): void;
  /** Removes the timer and the listener on the caller's signal. */
  dispose(): void;
}

/** Calls `listener` once `signal` is aborted, at once if it already is. Returns the way to stop listening. */
export function onAbort(signal: AbortSignal | undefined, listener: () => void): () => void {
  if (signal?.aborted) listener();
  else signal?.addEventListener("abort", listener, { once: true });
  return () => signal?.removeEventListener("abort", listener);
}

/** `setTimeout` fires at once when the delay overflows 31 bits, so longer ones are capped. */
export const startTimer = (run: () => void, ms: number): ReturnType<typeof setTimeout> =>
  setTimeout(run, Math.min(ms, 2 ** 31 - 1));

/** Combines a caller's signal and a timeout. Call `dispose` when the work is over. */
export function linkSignal({ signal, timeout }: Deadline = {}): LinkedSignal {
  const controller = new AbortController();
  const abort = (reason?: unknown) => controller.abort(reason);
  const unlink = onAbort(signal, () => abort(signal?.reason));
  const timer =
    timeout === undefined
      ? undefined
      : startTimer(() => abort(new DOMException(`timed out after ${timeout} ms`, "TimeoutError")), timeout);
  const dispose = () => {
    clearTimeout(timer);
    unlink();
  };
  onAbort(controller.signal, dispose);
  return { signal: controller.signal, abort, dispose };
}

/** Runs `task` under a deadline. Rejects with the abort reason at once, even if the task ignores its signal. */
export function withDeadline<T>(task: Task<T>, deadline?: Deadline): Promise<T> {
  const { signal, dispose } = linkSignal(deadline);
  return new Promise<T>((resolve, reject) => {
    onAbort(signal, () => reject(signal.reason));
    if (!signal.aborted) Promise.resolve(task(signal)).then(resolve, reject);
  }).finally(dispose);
}

/** Resolves after `ms`, or rejects as soon as `signal` is aborted. */
export function delay(ms: number, signal?: AbortSignal): Promise<void> {
  let timer: ReturnType<typeof setTimeout>;
  return withDeadline(
    () =>
      new Promise<void>((resolve) => {
        timer = startTimer(resolve, ms);
      }),
    { signal },
  ).finally(() => clearTimeout(timer));
}

/** Like {@link withDeadline}, but reports how the task ended and never rejects. */
export async function settle<T>(task: Task<T>, deadline: Deadline = {}): Promise<Result<T>> {
  try {
    return { status: "ok", value: await withDeadline(task, deadline) };
  } catch (error) {
    const name = (error as Error | undefined)?.name;
    const cancelled = name === "AbortError" || (deadline.signal?.aborted && error === deadline.signal.reason);
    return { status: name === "TimeoutError" ? "timeout" : cancelled ? "cancelled" : "failed", error };
  }
}

/** Starts work that nobody awaits. Failures and timeouts go to `onError`; a cancellation is not an error. */
export function detach(task: Task<unknown>, onError: (error: unknown) => void, deadline?: Deadline): void {
  void settle(task, deadline).then((result) => {
    if (result.status === "failed" || result.status === "timeout") onError(result.error);
  });
}

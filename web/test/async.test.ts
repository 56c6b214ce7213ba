import { getEventListeners } from "node:events";
import { afterEach, beforeEach, describe, expect, test, vi } from "vitest";
import {
  backoff,
  bounded,
  delay,
  detach,
  limit,
  linkSignal,
  parseRetryAfter,
  retry,
  scope,
  settle,
  shared,
  withDeadline,
} from "../src/async/index.js";

const boom = new Error("boom");
const fails = () => Promise.reject(boom);
const forever = (signal: AbortSignal) => delay(1e9, signal);
const tick = (ms = 0) => vi.advanceTimersByTimeAsync(ms);
let caller: AbortController;

beforeEach(() => {
  vi.useFakeTimers();
  caller = new AbortController();
});

// Every test also shows that no timer and no listener is left. Vitest itself fails on a stray rejection.
afterEach(async () => {
  await tick();
  expect(vi.getTimerCount()).toBe(0);
  expect(getEventListeners(caller.signal, "abort")).toEqual([]);
  vi.useRealTimers();
});

describe("deadlines", () => {
  test("the four endings stay apart, and the work is really aborted", async () => {
    const signals: AbortSignal[] = [];
    const deaf = (signal: AbortSignal) => new Promise(() => signals.push(signal));
    const options = { signal: caller.signal, timeout: 10 };
    const results = Promise.all([
      settle(() => 1, options),
      settle(fails, options),
      settle(deaf, options),
      settle(deaf, { ...options, timeout: 99 }),
    ]);
    await tick(10);
    caller.abort("left");
    expect(await results).toMatchObject([
      { status: "ok", value: 1 },
      { status: "failed", error: boom },
      { status: "timeout" },
      { status: "cancelled", error: "left" },
    ]);
    expect(signals.map(({ aborted }) => aborted)).toEqual([true, true]);
  });

  test("cancelled work does not start", async () => {
    const task = vi.fn();
    caller.abort(boom);
    await expect(withDeadline(task, { signal: caller.signal, timeout: 5 })).rejects.toBe(boom);
    expect(task).not.toHaveBeenCalled();
  });

  test("a disposed signal follows nothing", async () => {
    const { signal, dispose } = linkSignal({ signal: caller.signal, timeout: 5 });
    dispose();
    await tick(5);
    expect(signal.aborted).toBe(false);
  });

  test("a delay past 31 bits does not end at once, and can be cancelled", async () => {
    const waiting = settle(() => delay(2 ** 40, caller.signal));
    await tick(1000);
    caller.abort();
    expect(await waiting).toMatchObject({ status: "cancelled" });
  });

  test("detached work reports failures and timeouts, but no cancellation", async () => {
    const seen: string[] = [];
    const onError = (error: unknown) => seen.push((error as Error).name);
    detach(fails, onError);
    detach(forever, onError, { timeout: 5 });
    detach(forever, onError, caller);
    caller.abort();
    await tick(5);
    expect(seen).toEqual(["Error", "TimeoutError"]);
  });
});

describe("retry", () => {
  test("backoff doubles, is jittered and is capped", () => {
    for (const [attempt, ceiling] of [
      [1, 1000],
      [3, 4000],
      [5000, 60_000],
    ] as const) {
      const waits = Array.from({ length: 50 }, () => backoff(attempt));
      expect(Math.min(...waits)).toBeGreaterThanOrEqual(ceiling / 2);
      expect(Math.max(...waits)).toBeLessThanOrEqual(ceiling);
      expect(new Set(waits).size).toBeGreaterThan(1);
    }
  });

  test("Retry-After is seconds or a date, and anything else is no wait", () => {
    const date = "Mon, 01 Jan 2001 00:00:00 GMT";
    expect(parseRetryAfter("2")).toBe(2000);
    expect(parseRetryAfter("Mon, 01 Jan 2001 00:00:05 GMT", date)).toBe(5000);
    expect([null, "", "soon", "-1", date].map((value) => parseRetryAfter(value))).toEqual([0, 0, 0, 0, 0]);
    expect(parseRetryAfter("0", "Mon, 01 Jan 1990 00:00:00 GMT")).toBe(0);
  });

  test("waits as long as a thrown response asks", async () => {
    const task = vi
      .fn()
      .mockRejectedValueOnce(new Response(null, { headers: { "Retry-After": "9" } }))
      .mockResolvedValue("ok");
    const result = retry(task, { signal: caller.signal });
    await tick(8999);
    expect(task).toHaveBeenCalledTimes(1);
    await tick(1);
    expect(await result).toBe("ok");
  });

  test.for([
    [{ attempts: 3 }, 3],
    [{ when: (_: unknown, attempt: number) => attempt < 2 }, 2],
  ] as const)("gives up with the last error: %o", async ([options, calls]) => {
    const task = vi.fn(fails);
    const result = settle(() => retry(task, options));
    await vi.runAllTimersAsync();
    expect(await result).toEqual({ status: "failed", error: boom });
    expect(task).toHaveBeenCalledTimes(calls);
  });

  test("retries a timeout, but not a cancellation", async () => {
    const task = vi.fn(forever);
    const result = settle(() => retry(task, { timeout: 10, base: 2, signal: caller.signal }));
    await tick(15);
    caller.abort();
    expect(await result).toMatchObject({ status: "cancelled" });
    expect(task).toHaveBeenCalledTimes(2);
  });
});

describe("scope", () => {
  test("waits for tasks nobody awaits, then cleans up last to first", async () => {
    const steps: string[] = [];
    const result = scope(({ required, defer }) => {
      defer(() => steps.push("first"));
      defer(() => steps.push("second"));
      void required(async (signal) => {
        await delay(5, signal);
        steps.push("task");
      });
      return "value";
    }, caller);
    await tick(5);
    expect([await result, ...steps]).toEqual(["value", "task", "second", "first"]);
  });

  test.for([
    ["cancel", "cancelled"],
    ["wait", "ok"],
  ] as const)("siblings: %s", async ([siblings, status]) => {
    let sibling: Promise<unknown> | undefined;
    const result = settle(() =>
      scope(
        ({ required }) => {
          sibling = settle(() => required((signal) => delay(5, signal)));
          return required(fails);
        },
        { siblings },
      ),
    );
    await tick(5);
    expect(await result).toEqual({ status: "failed", error: boom });
    expect(await sibling).toMatchObject({ status });
  });

  test("a cancelled task has unwound before the clean-ups run", async () => {
    const steps: string[] = [];
    const result = settle(() =>
      scope(({ required, defer }) => {
        defer(() => steps.push("clean-up"));
        void required((signal) => forever(signal).finally(() => delay(5).then(() => steps.push("unwound"))));
        return required(fails);
      }),
    );
    await tick(5);
    expect(await result).toMatchObject({ error: boom });
    expect(steps).toEqual(["unwound", "clean-up"]);
  });

  test("a task that ignores its signal holds the scope only for the grace period", async () => {
    const result = settle(() => scope(() => new Promise(() => {}), { timeout: 10, grace: 20 }));
    await tick(30);
    expect(await result).toMatchObject({ status: "timeout" });
  });

  test("optional tasks yield warnings", async () => {
    const result = scope(async ({ optional, warnings }) => ({
      values: await Promise.all([
        optional("a", fails),
        optional("b", forever, { timeout: 5 }),
        optional("c", () => 1),
      ]),
      warnings,
    }));
    await tick(5);
    expect(await result).toMatchObject({
      values: [undefined, undefined, 1],
      warnings: [
        { name: "a", status: "failed" },
        { name: "b", status: "timeout" },
      ],
    });
  });

  test.for(["cancelled", "timeout"])("an optional task does not swallow: %s", async (status) => {
    const next = vi.fn();
    const options = { signal: caller.signal, timeout: 5 };
    const result = settle(() => scope(({ optional }) => optional("a", forever).then(next), options));
    if (status === "cancelled") caller.abort();
    await tick(5);
    expect(await result).toMatchObject({ status });
    expect(next).not.toHaveBeenCalled();
  });

  test("a failed clean-up hides neither the error nor the other clean-ups", async () => {
    const [other, cleanUp] = [new Error("other"), vi.fn()];
    const result = scope(({ defer }) => {
      defer(cleanUp);
      defer(() => Promise.reject(other));
      throw boom;
    });
    await expect(result).rejects.toMatchObject({ errors: [boom, other] });
    expect(cleanUp).toHaveBeenCalled();
  });

  test("an ended scope starts nothing", async () => {
    const ended = await scope((handle) => handle);
    expect(ended.signal.aborted).toBe(true);
    expect(() => ended.required(vi.fn())).toThrow("has ended");
  });
});

describe("shared", () => {
  test("observers of a key share one run, and nothing is cached", async () => {
    const load = vi.fn(async (key: string) => key);
    const get = shared(load);
    expect(await Promise.all([get("a", caller), get("a"), get("b")])).toEqual(["a", "a", "b"]);
    await get("a");
    expect(load).toHaveBeenCalledTimes(3);
  });

  test("the run is aborted when its last observer leaves", async () => {
    const load = vi.fn((_: string, signal: AbortSignal) => forever(signal));
    const get = shared(load);
    const results = Promise.all([settle(() => get("a", caller)), settle(() => get("a", { timeout: 5 }))]);
    const signal = load.mock.calls[0]?.[1];
    caller.abort();
    await tick(4);
    expect(signal?.aborted).toBe(false);
    await tick(1);
    expect(signal?.aborted).toBe(true);
    expect(await results).toMatchObject([{ status: "cancelled" }, { status: "timeout" }]);
  });
});

describe("limit", () => {
  test("starts tasks in order as slots come free, after a failure too", async () => {
    const run = limit(2);
    const started: number[] = [];
    const results = Promise.allSettled(
      [1, 2, 3, 4, 5].map((n) =>
        run(() => {
          started.push(n);
          return delay(10).then(fails);
        }, caller),
      ),
    );
    expect(started).toEqual([1, 2]);
    await tick(10);
    expect(started).toEqual([1, 2, 3, 4]);
    await tick(20);
    expect(await results).toHaveLength(5);
  });

  test("the queue is bounded, and a cancelled task leaves it without running", async () => {
    const run = limit(1, { maxWaiting: 1 });
    const skipped = vi.fn();
    const first = run(() => delay(10));
    const cancelled = settle(() => run(skipped, caller));
    await expect(run(skipped)).rejects.toThrow("maxWaiting");
    caller.abort();
    const last = run(() => "ran");
    await tick(10);
    expect(await Promise.all([first, cancelled, last])).toMatchObject([
      undefined,
      { status: "cancelled" },
      "ran",
    ]);
    expect(skipped).not.toHaveBeenCalled();
    expect(() => limit(0)).toThrow("concurrency");
  });
});

describe("bounded", () => {
  test.for([{ capacity: 2 }, { bytes: { max: 20, of: () => 10 } }])(
    "a slow consumer holds the producer: %o",
    async (options) => {
      let pushed = 0;
      let stopped = false;
      const numbers = bounded<number>(
        async (push) => {
          try {
            for (;;) await push(pushed++);
          } finally {
            stopped = true;
          }
        },
        { ...options, signal: caller.signal },
      );
      for await (const n of numbers) {
        await tick();
        // One read, two in the buffer, one waiting.
        expect(pushed).toBe(n + 4);
        if (n === 5) break;
      }
      await tick();
      expect(stopped).toBe(true);
    },
  );

  test("buffered values come before the producer's error", async () => {
    const values = bounded<number>((push) => push(1).then(fails));
    expect(await values.next()).toMatchObject({ value: 1 });
    await expect(values.next()).rejects.toBe(boom);
  });

  test("leaving or cancelling releases a read that waits on a silent producer", async () => {
    const [left, cancelled] = [
      bounded((_, signal) => forever(signal)),
      bounded((_, signal) => forever(signal), caller),
    ];
    const reads = Promise.all([left.next(), settle(() => cancelled.next())]);
    await left.return?.();
    caller.abort();
    expect(await reads).toMatchObject([{ done: true }, { status: "cancelled" }]);
  });

  test("pushes that are not awaited cannot pile up", async () => {
    const values = bounded<number>((push) => Promise.all([1, 2, 3].map(push)), { capacity: 1 });
    await expect(async () => {
      for await (const _ of values);
    }).rejects.toThrow("await each push");
  });
});

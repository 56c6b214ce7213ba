import * as tanstack from "@tanstack/react-query";
import * as core from "../../src/index.js";
import * as query from "../../src/query/index.js";
import { requestSync } from "../../src/sw.js";
import { mount } from "./app.js";
import { commands as definitions } from "./commands.js";

const library = { ...core, ...query, requestSync, tanstack, mount };

declare global {
  var lib: typeof library;
  var commands: typeof definitions;
  var outbox: core.Outbox;
  /** What `onError` got. */
  var errors: string[];
  /** Starts `outbox` for alice, with short waits, and resolves when it is ready. */
  var start: (options?: Partial<core.OutboxOptions>) => Promise<void>;
  /** The error code that `work` rejects with. */
  var codeOf: (work: Promise<unknown>) => Promise<string>;
  /** Moves the wall clock, and leaves the monotonic one alone. */
  var shiftClock: (days: number) => void;
}

globalThis.lib = library;
globalThis.commands = definitions;
globalThis.errors = [];

globalThis.start = (options) => {
  globalThis.outbox = core.createOutbox({
    commands: Object.values(commands),
    user: "alice",
    backoff: { base: 10, max: 40 },
    onError: (error) => errors.push(`${error}`),
    ...options,
  });
  return new Promise((resolve) => {
    const stop = outbox.subscribe(() => {
      if (!outbox.status().ready) return;
      stop();
      resolve();
    });
  });
};

globalThis.codeOf = (work) =>
  work.then(
    () => "no error",
    (error) => (error instanceof core.OutboxError ? error.code : `${error}`),
  );

const realNow = Date.now;
globalThis.shiftClock = (days) => {
  Date.now = () => realNow() + days * 86_400_000;
};

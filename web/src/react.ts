"use client";

import { useCallback, useMemo, useState, useSyncExternalStore } from "react";
import type { EnqueueOptions, Outbox, Status, Ticket } from "./api.js";
import { type Command, type Definition, isCommand } from "./command.js";

/** The status during server rendering. */
const NO_STATUS: Status = {
  ready: false,
  user: undefined,
  pending: 0,
  sending: 0,
  stuck: 0,
  overdue: 0,
  online: true,
  paused: false,
  persisted: false,
};

const NO_COMMANDS: readonly Command[] = [];

/** The outbox's status, kept up to date. */
export function useStatus(outbox: Outbox): Status {
  return useSyncExternalStore(outbox.subscribe, outbox.status, () => NO_STATUS);
}

/** The user's stored commands, oldest first: all of them, or those of one kind. */
export function useCommands<P = unknown, R = unknown>(
  outbox: Outbox,
  definition?: Definition<P, R>,
): readonly Command<P>[] {
  const all = useSyncExternalStore(outbox.subscribe, outbox.list, () => NO_COMMANDS);
  return useMemo(
    () =>
      definition ? all.filter((command) => isCommand(command, definition)) : (all as readonly Command<P>[]),
    [all, definition],
  );
}

export interface Enqueuer<P> {
  /** Resolves once the command is on disk. A failure rejects and also shows in `error`, so awaiting is optional. */
  enqueue(payload: P, options?: EnqueueOptions): Promise<Ticket>;
  /** A command is being written to disk. */
  saving: boolean;
  /** Why a command was not saved. Cleared by the next call. */
  error: Error | undefined;
}

/** Enqueues one kind of command from event handlers. `enqueue` keeps its identity between renders. */
export function useEnqueue<P, R>(outbox: Outbox, definition: Definition<P, R>): Enqueuer<P> {
  const [writes, setWrites] = useState(0);
  const [error, setError] = useState<Error>();
  const enqueue = useCallback(
    (payload: P, options?: EnqueueOptions) => {
      setError(undefined);
      setWrites((count) => count + 1);
      const ticket = outbox.enqueue(definition, payload, options);
      void ticket.catch(setError).finally(() => setWrites((count) => count - 1));
      return ticket;
    },
    [outbox, definition],
  );
  return { enqueue, saving: writes > 0, error };
}

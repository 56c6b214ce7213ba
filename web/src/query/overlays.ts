import { hashKey, partialMatchKey, type Query, type QueryClient, type QueryKey } from "@tanstack/react-query";
import type { Outbox } from "../api.js";
import { type Command, type Definition, isLive, type Receipt, type ServerId } from "../command.js";

/** Milliseconds in which acknowledgements share one refetch. */
const GATHER = 50;

export interface OverlayContext<P, R> {
  command: Command<P>;
  /** The id of what the command creates: its `ref` until it is confirmed, then the server's. */
  id: ServerId;
  /** Present once the server has confirmed the command. */
  receipt: Receipt<R> | undefined;
  queryKey: QueryKey;
}

export interface OverlayRule<P, R, Data> {
  /** The query that the command changes. */
  queryKey(payload: P): QueryKey;
  /** Match every query whose key starts with `queryKey`. Default: only that exact key. */
  prefix?: boolean;
  /**
   * Returns the data as it will be after the command, without changing `data`. Fetched data may already hold
   * the write while its answer is on the way or lost, so set and upsert; do not toggle or blindly append.
   * Leave it out to only refetch after the confirmation.
   */
  apply?(data: Data, payload: P, context: OverlayContext<P, R>): Data;
}

/** How one kind of command shows in one kind of query. */
export interface Overlay extends OverlayRule<unknown, unknown, unknown> {
  type: string;
}

/** Describes how a kind of command shows in a query. */
export function overlay<P, R, Data>(
  definition: Definition<P, R>,
  rule: OverlayRule<NoInfer<P>, NoInfer<R>, Data>,
): Overlay {
  return { ...rule, type: definition.type } as Overlay;
}

export interface Overlays {
  readonly outbox: Outbox;
  /** Lays `commands` (default: the outbox's) over a query's data. The cache itself holds only confirmed data. */
  apply<Data>(queryKey: QueryKey, data: Data, commands?: readonly Command[]): Data;
  /** Stops following the outbox. */
  close(): void;
}

/** Connects an outbox to a query client. Call it once, outside components. */
export function createOverlays(outbox: Outbox, client: QueryClient, overlays: readonly Overlay[]): Overlays {
  const targets = new WeakMap<Command, { rule: Overlay; key: QueryKey; hash: string }[]>();
  const stale = new Set<Query>();
  let timer: ReturnType<typeof setTimeout> | undefined;

  function targetsOf(command: Command) {
    let found = targets.get(command);
    if (!found) {
      found = overlays
        .filter(({ type }) => type === command.type && command.state !== "unsupported")
        .map((rule) => {
          const key = rule.queryKey(command.payload);
          return { rule, key, hash: hashKey(key) };
        });
      targets.set(command, found);
    }
    return found;
  }

  function rulesFor(queryKey: QueryKey): (command: Command) => Overlay[] {
    const wanted = hashKey(queryKey);
    return (command) =>
      targetsOf(command)
        .filter(({ rule, key, hash }) => (rule.prefix ? partialMatchKey(queryKey, key) : hash === wanted))
        .map(({ rule }) => rule);
  }

  function lay(
    rules: Overlay[],
    data: unknown,
    command: Command,
    queryKey: QueryKey,
    receipt?: Receipt,
  ): unknown {
    const context = { command, id: receipt?.serverId ?? command.ref, receipt, queryKey };
    return rules.reduce(
      (laid, rule) => (rule.apply ? rule.apply(laid, command.payload, context) : laid),
      data,
    );
  }

  /** Refetches each stale query once none of its commands is in flight, so a long drain costs one refetch. */
  function refetch(): void {
    timer = undefined;
    const sending = outbox.list().filter(({ state }) => state === "sending");
    for (const query of stale) {
      const rulesOf = rulesFor(query.queryKey);
      if (sending.some((command) => rulesOf(command).length > 0)) continue;
      stale.delete(query);
      void client.refetchQueries(
        { type: "active", predicate: (other) => other === query },
        { cancelRefetch: false },
      );
    }
  }

  // The write moves from the overlay into the cache in one step, so no render lacks it.
  const stopFolding = outbox.onConfirmed((command, receipt) => {
    if (targetsOf(command).length === 0) return;
    const folds: (() => void)[] = [];
    for (const query of client.getQueryCache().getAll()) {
      const rules = rulesFor(query.queryKey)(command);
      if (rules.length === 0) continue;
      // A response that is on its way may have been read before the write.
      if (query.state.data === undefined) {
        if (query.state.fetchStatus === "idle") continue;
        // A silent cancellation hands those who await the first load over to the new one.
        void query.cancel({ silent: true });
        // The query keeps the error in its state.
        query.fetch().catch(() => {});
        continue;
      }
      if (query.state.fetchStatus !== "idle") void query.cancel({ revert: true });
      query.invalidate();
      stale.add(query);
      folds.push(() => {
        const { data, dataUpdatedAt } = query.state;
        query.setData(lay(rules, data, command, query.queryKey, receipt), {
          manual: true,
          updatedAt: dataUpdatedAt,
        });
        query.invalidate();
      });
    }
    // Last, so that an `apply` that throws cannot keep any query from being refetched.
    for (const fold of folds) fold();
  });

  const unsubscribe = outbox.subscribe(() => {
    if (stale.size > 0) timer ??= setTimeout(refetch, GATHER);
  });

  return {
    outbox,
    apply<Data>(queryKey: QueryKey, data: Data, commands = outbox.list()) {
      if (data === undefined) return data;
      const rulesOf = rulesFor(queryKey);
      return commands
        .filter((command) => command.optimistic && isLive(command))
        .reduce<unknown>((laid, command) => lay(rulesOf(command), laid, command, queryKey), data) as Data;
    },
    close() {
      stopFolding();
      unsubscribe();
      clearTimeout(timer);
    },
  };
}

import { hashKey, type MutationFunctionContext } from "@tanstack/react-query";
import type { Outbox } from "../api.js";
import type { Definition } from "../command.js";

/** FNV-1a in 64 bits. */
function digest(text: string): string {
  let hash = 0xcbf29ce484222325n;
  for (const byte of new TextEncoder().encode(text))
    hash = BigInt.asUintN(64, (hash ^ BigInt(byte)) * 0x100000001b3n);
  return hash.toString(36);
}

export interface MutationDefaults<P, R> {
  mutationFn(payload: P, context: MutationFunctionContext): Promise<R>;
  networkMode: "always";
  retry: false;
}

/**
 * Options for `setMutationDefaults` or `useMutation`. The mutation stores a command at once, offline too, and
 * stays pending until the server confirms it; its data is the body of the answer.
 */
export function outboxMutation<P, R>(outbox: Outbox, definition: Definition<P, R>): MutationDefaults<P, R> {
  const started = new WeakSet<object>();

  /**
   * A persisted mutation can be resumed by two tabs, or again after a crash. Its command's id comes from what
   * is persisted with it, so that all of them store one command.
   */
  function idOf(payload: P, { client, mutationKey }: MutationFunctionContext): string | undefined {
    const mutations = client.getMutationCache().findAll({ mutationKey, exact: true });
    const own = mutations.find(
      (mutation) =>
        mutation.state.status === "pending" &&
        !mutation.state.isPaused &&
        mutation.state.variables === payload &&
        !started.has(mutation),
    );
    if (!own) return undefined;
    started.add(own);
    const { submittedAt } = own.state;
    const content = hashKey([payload]);
    const twins = mutations.filter(
      ({ state }) => state.submittedAt === submittedAt && hashKey([state.variables]) === content,
    );
    return `${definition.type}-${submittedAt}-${twins.indexOf(own)}-${digest(content)}`;
  }

  return {
    networkMode: "always",
    retry: false,
    async mutationFn(payload, context) {
      const { id } = await outbox.enqueue(definition, payload, { id: idOf(payload, context) });
      return (await outbox.confirmed<R>(id)).body;
    },
  };
}

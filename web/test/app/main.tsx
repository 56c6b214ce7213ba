import { QueryClient, QueryClientProvider } from "@tanstack/react-query";
import { createOutbox } from "handoff-client";
import { retry } from "handoff-client/async";
import { createOverlays, outboxMutation, overlay, useOverlaidQuery } from "handoff-client/query";
import { useEnqueue, useStatus } from "handoff-client/react";
import { requestSync } from "handoff-client/sw";
import { createRoot } from "react-dom/client";
import { setLike } from "./commands";

interface Item {
  id: string;
  liked: boolean;
}

const outbox = createOutbox({ commands: [setLike], user: "alice" });
const client = new QueryClient();
const overlays = createOverlays(outbox, client, [
  overlay(setLike, {
    queryKey: () => ["items"],
    apply: (items: Item[], p) =>
      items.map((item) => (item.id === p.itemId ? { ...item, liked: p.value } : item)),
  }),
]);
client.setMutationDefaults(["like"], outboxMutation(outbox, setLike));
requestSync(outbox);

export const worker = () => new Worker(new URL("./sw.ts", import.meta.url), { type: "module" });

// @ts-expect-error The payload's type comes from the command.
export const mistyped = () => outbox.enqueue(setLike, { itemId: 1, value: true });

function Items() {
  const { data = [] } = useOverlaidQuery(overlays, {
    queryKey: ["items"],
    queryFn: ({ signal }) =>
      retry(async (signal): Promise<Item[]> => (await fetch("/api/items", { signal })).json(), { signal }),
  });
  const { enqueue } = useEnqueue(outbox, setLike);
  const { pending } = useStatus(outbox);
  return data.map(({ id, liked }) => (
    <button type="button" key={id} onClick={() => enqueue({ itemId: id, value: !liked })}>
      {pending} pending
    </button>
  ));
}

createRoot(document.getElementById("root") as HTMLElement).render(
  <QueryClientProvider client={client}>
    <Items />
  </QueryClientProvider>,
);

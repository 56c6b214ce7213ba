import { type DehydratedState, hydrate, QueryClient, QueryClientProvider } from "@tanstack/react-query";
import { StrictMode, useLayoutEffect } from "react";
import { createRoot } from "react-dom/client";
import {
  createOverlays,
  type Overlays,
  overlay,
  useOverlaidQuery,
  useOverlay,
} from "../../src/query/index.js";
import { useCommands, useEnqueue, useStatus } from "../../src/react.js";
import { commands, type Note } from "./commands.js";

declare global {
  var client: QueryClient;
  /** Each different text that the list has shown. */
  var shown: string[];
}

const rule = {
  queryKey: () => ["notes"],
  apply: (notes: string[], { text }: Note) => [...notes, text],
};

function Notes({ overlays }: { overlays: Overlays }) {
  const { data } = useOverlaidQuery(overlays, {
    queryKey: ["notes"],
    queryFn: async (): Promise<string[]> => (await fetch("/api/notes", { cache: "no-store" })).json(),
    select: (notes) => notes.join(),
    staleTime: Infinity,
    retry: false,
  });
  useLayoutEffect(() => {
    if (data !== undefined && data !== shown.at(-1)) shown.push(data);
  });
  return <p id="notes">{data}</p>;
}

function Form({ overlays }: { overlays: Overlays }) {
  const { enqueue, saving, error } = useEnqueue(outbox, commands.note);
  const { pending, stuck } = useStatus(outbox);
  const notes = useCommands(outbox, commands.note);
  return (
    <>
      <button type="button" id="add" onClick={() => enqueue({ text: "clicked" })}>
        Add
      </button>
      <p id="form">{saving ? "saving" : (error?.message ?? "idle")}</p>
      <p id="status">{`${pending} pending, ${stuck} stuck`}</p>
      <p id="commands">{notes.map(({ payload }) => payload.text).join()}</p>
      <p id="plain">{useOverlay(overlays, ["notes"], ["fixed"]).join()}</p>
    </>
  );
}

export function mount(persisted?: DehydratedState): void {
  globalThis.shown = [];
  globalThis.client = new QueryClient();
  if (persisted) hydrate(client, persisted);
  const overlays = createOverlays(outbox, client, [
    overlay(commands.note, rule),
    overlay(commands.pay, rule),
    overlay(commands.order, { ...rule, apply: (notes: string[], _, { id }) => [...notes, `#${id}`] }),
    overlay(commands.count, { queryKey: () => ["totals"], prefix: true }),
  ]);
  createRoot(document.getElementById("root") as HTMLElement).render(
    <StrictMode>
      <QueryClientProvider client={client}>
        <Notes overlays={overlays} />
        <Form overlays={overlays} />
      </QueryClientProvider>
    </StrictMode>,
  );
}

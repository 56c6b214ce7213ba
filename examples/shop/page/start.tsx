import { QueryClientProvider } from "@tanstack/react-query";
import { requestSync } from "handoff-client/sw";
import { type ReactNode, StrictMode } from "react";
import { createRoot } from "react-dom/client";
import { Attention, SyncStatus } from "./attention.js";
import { outbox, queryClient } from "./client.js";
import { Dashboard } from "./dashboard.js";
import { Orders } from "./orders.js";
import { Products } from "./products.js";

/** Shows the shop, with `aside` next to it. `workerUrl` is that of worker.ts, built. */
export function start(workerUrl: string, aside?: ReactNode): void {
  navigator.serviceWorker?.register(workerUrl).catch(console.warn);
  requestSync(outbox);
  createRoot(document.getElementById("root") as HTMLElement).render(
    <StrictMode>
      <QueryClientProvider client={queryClient}>
        <header>
          <img src="/icon.svg" alt="" width="32" height="32" />
          <h1>Handoff shop</h1>
          <p>Break anything. No write is lost, and none happens twice.</p>
          <SyncStatus />
        </header>
        <div className="columns">
          <main>
            <Attention />
            <Products />
            <Orders />
            <Dashboard />
          </main>
          {aside}
        </div>
      </QueryClientProvider>
    </StrictMode>,
  );
}

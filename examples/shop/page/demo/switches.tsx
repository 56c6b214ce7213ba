import { useSyncExternalStore } from "react";
import { outbox, queryClient, signIn } from "../client.js";

const SWITCHES = [
  ["offline", "Offline", "No request gets through"],
  ["lose", "Lost responses", "Writes commit, unheard"],
  ["errors", "500s", "Writes and extras fail"],
  ["expired", "Expired login", "Writes get a 401"],
  ["conflict", "Conflicting edit", "Your next note is too late"],
  ["slow", "Slow dashboard", "Its extras time out"],
  ["bug", "Warehouse bug", "Your events die"],
] as const;

// The switches are cookies, which the demo's server reads. It and other tabs change them too.
const listeners = new Set<() => void>();
function subscribe(listener: () => void): () => void {
  const timer = setInterval(listener, 250);
  listeners.add(listener);
  return () => {
    clearInterval(timer);
    listeners.delete(listener);
  };
}

function turn(name: string, on: boolean): void {
  // biome-ignore lint/suspicious/noDocumentCookie: The Cookie Store API is missing on plain HTTP.
  document.cookie = `handoff-demo-${name}=on; Path=/; SameSite=Strict; Max-Age=${on ? 86_400 : 0}`;
  for (const listener of listeners) listener();
  void queryClient.invalidateQueries();
  if (!on && name === "bug") fetch("/demo/fix-warehouse", { method: "POST" }).catch(console.warn);
  if (!on) (name === "expired" ? signIn() : outbox.drain()).catch(console.warn);
}

export function Switches() {
  const cookies = useSyncExternalStore(subscribe, () => document.cookie);
  return (
    <section className="card" aria-label="Faults">
      <h2>
        Break something <small>then order, like, comment or reload</small>
      </h2>
      <div className="switches">
        {SWITCHES.map(([name, label, effect]) => {
          const on = cookies.includes(`handoff-demo-${name}=`);
          return (
            <button key={name} type="button" role="switch" aria-checked={on} onClick={() => turn(name, !on)}>
              <b>{label}</b>
              <small>{effect}</small>
            </button>
          );
        })}
        <a href="/console/" target="_blank" rel="noopener">
          <b>Open the console</b>
          <small>Find dead events, and retry them</small>
        </a>
      </div>
    </section>
  );
}

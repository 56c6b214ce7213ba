import { useQuery } from "@tanstack/react-query";
import type { Command } from "handoff-client";
import { useSyncExternalStore } from "react";
import { describe } from "../attention.js";
import { fetchJson, outbox } from "../client.js";

const SHOWN = 20;
const STAGES = { browser: "Browser", api: "API", outbox: "Outbox", relay: "Relay", consumer: "Consumer" };
type Stage = keyof typeof STAGES;

interface Step {
  done: boolean;
  text: string;
  tries: number;
}

/** What is known of the requests under one key. */
interface Write {
  key: string;
  request: string;
  steps: Partial<Record<Stage, Step>>;
}

function waiting({ state, problem, after }: Command): string {
  if (state !== "pending" && state !== "sending") return `${state}, kept until you decide`;
  if (after.length > 0) return "on disk, waiting for its order's id";
  if (problem?.reason === "unauthenticated") return "on disk, waiting for a login";
  if (problem)
    return `on disk, ${problem.status ? `got ${problem.status}` : "no answer"}; retrying with the same key`;
  return state === "sending" ? "on disk, sending" : "on disk, waiting for its turn";
}

/** The writes as this tab has seen them, oldest first. They outlive their commands. */
const seen = new Map<string, Write & { steps: { browser: Step } }>();
let local: Write[] = [];

function note(command: Command, done: boolean, text: string): void {
  const browser = { done, text, tries: command.attempts };
  seen.set(command.key, { key: command.key, request: describe(command), steps: { browser } });
}

outbox.onConfirmed((command) => note(command, true, "confirmed, and removed from disk"));
outbox.subscribe(() => {
  const commands = outbox.list();
  const keys = new Set(commands.map(({ key }) => key));
  for (const [key, { steps }] of seen) {
    if (keys.has(key)) continue;
    // A command that is merged before its first attempt takes a new key, and leaves no trace.
    if (steps.browser.tries === 0 || seen.size > commands.length + SHOWN) seen.delete(key);
    else if (!steps.browser.done) steps.browser = { ...steps.browser, text: "replaced or discarded" };
  }
  for (const command of commands) note(command, false, waiting(command));
  local = [...seen.values()];
});

/** The order in which writes first showed, so that none jumps when the server hears of it. */
let shown: string[] = [];

function merge(remote: Write[], own: Write[]): Write[] {
  const all = new Map<string, Write>();
  for (const write of [...remote.toReversed(), ...own]) {
    all.set(write.key, { ...write, steps: { ...all.get(write.key)?.steps, ...write.steps } });
  }
  shown = [...new Set([...shown, ...all.keys()])].filter((key) => all.has(key));
  return shown.slice(-SHOWN).flatMap((key) => all.get(key) ?? []);
}

export function LiveView() {
  const { data = [] } = useQuery({
    queryKey: ["demo"],
    queryFn: ({ signal }) => fetchJson<Write[]>("/demo/writes", { signal }),
    refetchInterval: 250,
  });
  const own = useSyncExternalStore(outbox.subscribe, () => local);
  const writes = merge(data, own).reverse();
  return (
    <section className="card" aria-label="Live view">
      <h2>
        Every write, live <small>the warehouse's webhook always fails twice</small>
      </h2>
      {writes.length === 0 && (
        <Journey write={{ key: "", request: "Your first write will show here", steps: {} }} />
      )}
      <div className="writes">
        {writes.map((write) => (
          <Journey key={write.key} write={write} />
        ))}
      </div>
    </section>
  );
}

function Journey({ write: { key, request, steps } }: { write: Write }) {
  const stages = Object.keys(STAGES) as Stage[];
  const open = stages.filter((stage) => steps[stage]?.done === false);
  const told = open.includes("browser")
    ? (["browser", "api"] as const)
    : open.length
      ? open
      : stages.slice(-2);
  return (
    <article className="write" aria-label={request}>
      <h3>
        <span>{request}</span>
        {key && <code title={`Idempotency-Key: ${key}`}>key {key.slice(0, 8)}</code>}
      </h3>
      <ol>
        {stages.map((stage) => {
          const step = steps[stage];
          const state = step ? (step.done ? "done" : "held") : "idle";
          return (
            <li key={stage} className={state} title={step?.text}>
              <i role="img" aria-label={state} />
              <span>
                {STAGES[stage]} {step && step.tries > 1 && stage !== "consumer" && <em>×{step.tries}</em>}
              </span>
            </li>
          );
        })}
      </ol>
      <p>
        {told.flatMap((stage) => (steps[stage] ? `${STAGES[stage]}: ${steps[stage].text}.` : [])).join(" ")}
      </p>
    </article>
  );
}

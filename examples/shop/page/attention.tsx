import { useMutation } from "@tanstack/react-query";
import { type Command, isCommand } from "handoff-client";
import { useCommands, useStatus } from "handoff-client/react";
import type { ReactNode } from "react";
import { outbox, signIn } from "./client.js";
import { addComment, placeOrder, setLike, setNote } from "./commands.js";

export function describe(command: Command): string {
  if (isCommand(command, placeOrder)) return `Order ${command.payload.quantity} × ${command.payload.item}`;
  if (isCommand(command, setNote)) return `Note “${command.payload.note}”`;
  if (isCommand(command, addComment)) return `Comment “${command.payload.text}”`;
  if (isCommand(command, setLike))
    return `${command.payload.liked ? "Like" : "Unlike"} ${command.payload.product}`;
  return command.type;
}

export function SyncStatus() {
  const { ready, pending, stuck, online, paused } = useStatus(outbox);
  const parts = [
    !ready && "Loading",
    !online && "Offline",
    paused && "Signed out",
    pending > 0 && `${pending} waiting`,
    stuck > 0 && `${stuck} to decide`,
  ].filter(Boolean);
  return (
    <output className={parts.length ? "pill warn" : "pill ok"}>{parts.join(" · ") || "All saved"}</output>
  );
}

export const Failure = ({ error }: { error: Error | null | undefined }) =>
  error ? (
    <p role="alert" className="failure">
      That did not work: {error.message}
    </p>
  ) : null;

function Choice(props: { children: ReactNode; actions: Record<string, () => Promise<void>> }) {
  const { mutate, error } = useMutation({
    mutationFn: (action: () => Promise<void>) => action(),
    networkMode: "always",
  });
  return (
    <div className="choice" role="alert">
      <p>{props.children}</p>
      {Object.entries(props.actions).map(([label, action]) => (
        <button type="button" key={label} onClick={() => mutate(action)}>
          {label}
        </button>
      ))}
      <Failure error={error} />
    </div>
  );
}

/** Asks the server what became of a command whose outcome is unknown, and forgets it if it was applied. */
async function check(command: Command): Promise<void> {
  const response = await fetch("/api/lookup", { headers: { "Idempotency-Key": command.key } });
  if (response.ok && (await response.json()).status < 300) await outbox.discard(command);
  else throw new Error("the server has no record that it was applied; look for it, then retry or discard");
}

function Stuck({ command }: { command: Command }) {
  const discard = () => outbox.discard(command);
  const retry = () => outbox.retry(command);
  const body = command.problem?.body as { note?: string; detail?: string } | undefined;
  if (command.state === "conflict" && isCommand(command, setNote)) {
    const keep = () => outbox.edit(command, { ...command.payload, was: body?.note });
    return (
      <Choice actions={{ "Keep mine": keep, "Keep theirs": discard }}>
        Someone changed this note to “{body?.note}” before you wrote “{command.payload.note}”.
      </Choice>
    );
  }
  if (command.state === "unknown") {
    return (
      <Choice actions={{ Check: () => check(command), Retry: retry, Discard: discard }}>
        {describe(command)} was sent long ago, and no answer came.
      </Choice>
    );
  }
  return (
    <Choice actions={{ Retry: retry, Discard: discard }}>
      {describe(command)} was not accepted. {body?.detail}
    </Choice>
  );
}

/** Everything that waits for the user. */
export function Attention() {
  const { paused } = useStatus(outbox);
  const stuck = useCommands(outbox).filter(({ state }) => state !== "pending" && state !== "sending");
  return (
    <div className="attention">
      {paused && (
        <Choice actions={{ "Sign in again": signIn }}>Your login has expired. Your changes are kept.</Choice>
      )}
      {stuck.map((command) => (
        <Stuck key={command.id} command={command} />
      ))}
    </div>
  );
}

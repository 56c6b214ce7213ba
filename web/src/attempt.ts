import { backoff } from "./async/retry.js";
import { withDeadline } from "./async/signal.js";
import { DAY, MAX_REBASES, MAX_STRIKES, SLOW_UPLINK } from "./bounds.js";
import { type AnyDefinition, isLive, type Problem, type Reply } from "./command.js";
import { fail, OutboxError } from "./errors.js";
import type { Config } from "./options.js";
import { exchange, type Outcome } from "./protocol.js";
import type { Entry } from "./queue.js";
import type { Frozen, Session, Stored } from "./record.js";
import { buildRequest, copyPayload, freeze, toFiles } from "./request.js";
import {
  findCommand,
  findReceipt,
  getSession,
  REQUEST,
  result,
  type Share,
  setSession,
  type Transact,
  update,
} from "./store.js";
import { finish, getFiles, rewrite } from "./writes.js";

/** A stored session is missing only when the browser has wiped the database under an open page. */
export const maySend = (session: Session | undefined, user: string | undefined): boolean =>
  !session || (session.user === user && !session.expired);

const aged = ({ age, at, attempts }: Stored, elapsed = 0) => ({
  age: attempts && age + Math.max(elapsed, Date.now() - at),
  at: Date.now(),
});

/**
 * Commits "attempted" and the request's bytes, in one flush with the other claims of the moment.
 * Yields nothing if the command is not this tab's to send now.
 */
async function claim(
  config: Config,
  transact: Transact,
  share: Share,
  { record, command, seen }: Entry,
  definition: AnyDefinition,
) {
  const { user, id, seq } = record;
  let built: Frozen | undefined;
  let problem: Problem | undefined;
  if (!record.attempts) {
    const files = record.bytes ? await transact((tx) => getFiles(tx, record)) : {};
    try {
      built = await freeze(buildRequest(config, definition, command.payload, toFiles(files)));
    } catch (error) {
      problem = { reason: "invalid", body: `${error}` };
    }
  }
  return share(async (tx, session) => {
    const [current, head, retention = config.retention, request = built] = await Promise.all([
      findCommand(tx, user, id),
      result<Stored | undefined>(tx.commands.index("entity").get([user, record.entity])),
      result<number | undefined>(tx.meta.get("retention")),
      result<Frozen | undefined>(tx.blobs.get([seq, REQUEST])),
    ]);
    if (!maySend(session, user)) {
      tx.change.session = session;
      return;
    }
    if (current?.revision !== record.revision || head?.seq !== seq) {
      // This tab's copy is behind, so pass on what is really stored.
      if (current?.seq !== seq) tx.change.gone.push([record, await findReceipt(tx, user, id)]);
      if (current) tx.change.put.push(current);
      if (head) tx.change.put.push(head);
      return;
    }
    if (!request) {
      update(tx, current, { state: "failed", problem });
      return;
    }
    const times = aged(current, performance.now() - seen);
    // The margin covers the time that the request needs to get there.
    if (times.age > retention - Math.min(config.timeout, retention / 10)) {
      update(tx, current, { state: "unknown", problem: { reason: "expired" } });
      return;
    }
    if (built) tx.blobs.put(built, [seq, REQUEST]);
    const claimed = update(tx, current, { ...times, state: "sending", attempts: current.attempts + 1 });
    return [claimed, request, session] as const;
  });
}

/** The stored fields after an outcome that is not a confirmation. */
function afterFailure(config: Config, record: Stored, problem: Problem, retryAfter = 0): Partial<Stored> {
  const { reason } = problem;
  const strikes = record.strikes + (reason === "blocked" ? 1 : 0);
  const failed = reason === "refused" || reason === "protocol" || strikes >= MAX_STRIKES;
  const state = reason === "conflict" ? reason : failed ? "failed" : "pending";

  const wait =
    reason === "unauthenticated" ? 0 : Math.max(retryAfter, backoff(record.attempts, config.backoff));
  return {
    ...aged(record),
    state,
    problem,
    strikes,
    wait: Math.min(wait, DAY),
    firm: retryAfter > 0,
  };
}

/** Makes one attempt at a command and stores what came of it. Yields nothing if no request was made. */
export async function attempt(
  config: Config,
  transact: Transact,
  share: Share,
  entry: Entry,
  refresh: boolean,
  signal: AbortSignal,
): Promise<Outcome | undefined> {
  const { user, id, key, type, rebases } = entry.record;
  const definition = config.definitions.get(type) as AnyDefinition;
  const credentials = await withDeadline((signal) => config.auth?.({ refresh, signal }), {
    signal,
    timeout: config.timeout,
  });
  if (config.auth && credentials?.user !== user) return { reason: "unauthenticated" };
  try {
    new Headers(credentials?.headers);
  } catch {
    // From fetch this would look like being offline, and the browser's words may quote the secret.
    fail("invalid", "auth gave an invalid header");
  }

  const granted = await claim(config, transact, share, entry, definition);
  if (!granted) return;
  const [claimed, request, session] = granted;
  const outcome = await withDeadline(
    (signal) => exchange(config, request, key, credentials?.headers, signal),
    {
      signal,
      // Other requests may share the uplink.
      timeout:
        config.timeout +
        (request.body.byteLength / SLOW_UPLINK) * Math.min(claimed.attempts, config.concurrency),
    },
  ).catch((error: Error): Outcome => ({ reason: error.name === "TimeoutError" ? "timeout" : "network" }));
  const { reason, retryAfter, retention, ...answer } = outcome;
  const reply = answer as Reply;

  // The app's code must not keep an answer from being stored.
  const consult = <T>(task: (signal: AbortSignal) => T | PromiseLike<T>) =>
    withDeadline(task, { timeout: config.timeout }).catch((error) => void config.onError(error));
  const serverId = reason ? undefined : await consult(() => definition.serverId?.(reply.body));
  const rebased =
    reason === "conflict" && rebases < MAX_REBASES
      ? await consult((signal) => definition.rebase?.(copyPayload(entry.command.payload), reply, signal))
      : undefined;

  // No flush: if a power cut undoes this, the command is resent under its key and gets the same answer.
  // Whatever is sent next is claimed by a strict commit, which flushes this one too.
  await transact(async (tx) => {
    if (retention) tx.meta.put(retention, "retention");
    const current = await findCommand(tx, user, id);
    // Another tab may have confirmed or rebased the command meanwhile.
    if (current?.key !== key) return;
    if (!reason) return finish(tx, current, { ...reply, serverId });
    // The stored answer holds whoever fetched it. Anything else counts only for the latest attempt.
    const final = reason === "conflict" || reason === "refused";
    if (final ? !isLive(current) : current.revision !== claimed.revision) return;
    if (rebased !== undefined) {
      try {
        return void (await rewrite(tx, config, current, definition, rebased, rebases + 1));
      } catch (error) {
        if (!(error instanceof OutboxError)) throw error;
        config.onError(error);
      }
    }
    update(tx, current, afterFailure(config, current, { ...answer, reason }, retryAfter));
    // Without `auth` nobody can tell whose cookie comes next, so every tab waits for a login.
    if (
      reason === "unauthenticated" &&
      !config.auth &&
      (await getSession(tx))?.revision === session?.revision
    ) {
      setSession(tx, session, { user, expired: true });
    }
  }, "relaxed");
  return outcome;
}

import { parseRetryAfter } from "./async/retry.js";
import type { Reason, Reply } from "./command.js";
import type { Config } from "./options.js";
import type { Frozen } from "./record.js";

const MAX_BODY = 4_000_000;

/** What one request came to. */
export interface Outcome extends Partial<Reply> {
  /** Absent when the command is confirmed. */
  reason?: Reason | undefined;
  /** Milliseconds asked for by `Retry-After`. */
  retryAfter?: number;
  /** Milliseconds published in `Idempotency-Retention`. */
  retention?: number;
}

/** The protocol table. `own` says that the answer is the handler's, stored under the key. */
function judge(status: number, own: boolean, code?: unknown): Reason | undefined {
  // A redirect that is not followed has status 0.
  if (own && status < 300 && status) return undefined;
  if (status < 400 || status === 511) return "intercepted";
  if (status === 401) return "unauthenticated";
  if (status >= 500 || status === 408 || status === 425 || status === 429) return "server";
  if (code === "in-flight") return code;
  if (/^key-(missing|invalid|reused)$/.test(`${code}`)) return "protocol";
  if (!own) return "blocked";
  return status === 409 || status === 412 ? "conflict" : "refused";
}

async function readBody({ body, headers }: Response): Promise<unknown> {
  const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
  let text = "";
  for (let chunk = await reader?.read(); chunk?.value; chunk = await reader?.read()) {
    text += chunk.value;
    if (text.length > MAX_BODY) return reader?.cancel();
  }
  try {
    if (/json/i.test(`${headers.get("content-type")}`)) return JSON.parse(text);
  } catch {
    // Broken JSON is still an answer, and is kept as text.
  }
  return text || undefined;
}

/** Sends one request and judges the answer. Rejects when no answer came. */
export async function exchange(
  config: Config,
  { url, ...request }: Frozen,
  key: string,
  credentials: Record<string, string> | undefined,
  signal: AbortSignal,
): Promise<Outcome> {
  const response = await fetch(url, {
    ...request,
    headers: { ...request.headers, ...credentials, "idempotency-key": key },
    signal,
    credentials: config.credentials,
    redirect: "manual",
    cache: "no-store",
    // On HTTP/1.1 the page's own reads go ahead of writes that wait for one of the six connections.
    priority: "low",
  });
  const { status, headers } = response;
  const body = await readBody(response);
  const reply = { status, body, etag: headers.get("etag") ?? undefined };
  const echoed = headers.get("idempotency-key") === key;
  const own = echoed || !!config.confirm?.({ ...reply, headers });
  const reason = judge(status, own, echoed ? undefined : (body as { code?: unknown } | undefined)?.code);
  return {
    ...reply,
    // A login page may hold tokens, and is of no use later.
    body: reason === "intercepted" ? undefined : body,
    reason,
    retryAfter: parseRetryAfter(headers.get("retry-after"), headers.get("date")),
    retention: Number(headers.get("idempotency-retention")) * 1000,
  };
}

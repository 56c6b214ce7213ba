import { parseRetryAfter } from "./async/retry.js";
import type { Reason, Reply } from "./command.js";
import type { Config } from "./options.js";
import type { Frozen } from "./record.js";

const MAX_BODY = 4 * 2 ** 20;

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
export function judge(status: number, own: boolean, code?: unknown): Reason | undefined {
  // A redirect that is not followed has status 0.
  if (status < 200 || (status >= 300 && status < 400) || status === 511) return "intercepted";
  if (status < 300) return own ? undefined : "intercepted";
  if (status === 401) return "unauthenticated";
  if (status >= 500 || [408, 425, 429].includes(status)) return "server";
  if (code === "in-flight") return code;
  if (code === "key-missing" || code === "key-invalid" || code === "key-reused") return "protocol";
  if (!own) return "blocked";
  return status === 409 || status === 412 ? "conflict" : "refused";
}

async function readBody({ body, headers }: Response): Promise<unknown> {
  const reader = body?.getReader();
  const decoder = new TextDecoder();
  let text = "";
  while (reader) {
    const { done, value } = await reader.read();
    text += decoder.decode(value, { stream: !done });
    if (done) break;
    if (text.length > MAX_BODY) return reader.cancel();
  }
  try {
    if (/json/i.test(`${headers.get("Content-Type")}`)) return JSON.parse(text);
  } catch {
    // Broken JSON is still an answer, and is kept as text.
  }
  return text || undefined;
}

/** Sends one request and judges the answer. A GET is a look-up of the key. Rejects when no answer came. */
export async function exchange(
  config: Config,
  { url, ...request }: Frozen,
  key: string,
  credentials: Record<string, string> | undefined,
  signal: AbortSignal,
): Promise<Outcome> {
  const sent = new Headers(request.headers);
  for (const [name, value] of Object.entries({ ...credentials, "Idempotency-Key": key }))
    sent.set(name, value);
  const response = await fetch(url, {
    ...request,
    headers: sent,
    signal,
    credentials: config.credentials,
    redirect: "manual",
    cache: "no-store",
    // On HTTP/1.1 the page's own reads go ahead of writes that wait for one of the six connections.
    priority: "low",
  });
  const { status, headers } = response;
  const body = await readBody(response);
  const fields = body as { status?: unknown; code?: unknown; createdAt?: unknown } | null | undefined;
  const reply = { status, body, etag: headers.get("ETag") ?? undefined };
  if (request.method === "GET") {
    if (status === 200 && fields?.createdAt && typeof fields.status === "number") {
      return { status: fields.status, reason: judge(fields.status, true) };
    }
    if (status === 404) return { reason: "expired" };
  }
  const echoed = headers.get("Idempotency-Key")?.replaceAll('"', "") === key;
  const own = request.method !== "GET" && (echoed || !!config.confirm?.({ ...reply, headers }));
  const reason = judge(status, own, echoed ? undefined : fields?.code);
  return {
    ...reply,
    // A login page may hold tokens, and is of no use later.
    body: reason === "intercepted" ? undefined : body,
    reason,
    retryAfter: parseRetryAfter(headers.get("Retry-After"), headers.get("Date")),
    retention: Number(headers.get("Idempotency-Retention")) * 1000,
  };
}

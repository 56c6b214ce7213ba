/**
 * - `quota`, `storage`: IndexedDB is full, or refused; nothing was saved.
 * - `invalid`: the payload, request or options cannot work.
 * - `limit`: a bound in `limits` would be passed.
 * - `signed-out`: there is no user.
 * - `not-found`: no such command, or the target of a ref is gone.
 * - `frozen`: the server may have applied the command, so it cannot change.
 * - `changed`: the command changed since the caller looked at it.
 * - `failed`: the awaited command needs a person; `cause` is the command.
 * - `closed`: the outbox was closed.
 */
export type ErrorCode =
  | "quota"
  | "storage"
  | "invalid"
  | "limit"
  | "signed-out"
  | "not-found"
  | "frozen"
  | "changed"
  | "failed"
  | "closed";

/** What the outbox rejects with. */
export class OutboxError extends Error {
  override name = "OutboxError";
  declare readonly code: ErrorCode;

  constructor(code: ErrorCode, message: string, cause?: unknown) {
    super(message, { cause });
    this.code = code;
  }
}

export function fail(code: ErrorCode, message: string, cause?: unknown): never {
  throw new OutboxError(code, message, cause);
}

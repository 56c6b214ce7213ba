import type { AnyDefinition } from "./command.js";
import { fail } from "./errors.js";
import type { Config } from "./options.js";
import type { Frozen, StoredFiles } from "./record.js";

/** Runs the app's own code for a command, and names the command in what it throws. */
export function guarded<T>(type: string, run: () => T): T {
  try {
    return run();
  } catch (error) {
    return fail("invalid", `"${type}": ${error}`, error);
  }
}

/** Copies a payload, passing each string through `map`. Refuses what JSON would silently change. */
export function copyPayload(payload: unknown, map: (text: string) => unknown = (text) => text): unknown {
  // A payload is at most this deep, which also ends a cycle.
  const copy = (value: unknown, depth: number): unknown => {
    if (typeof value === "string") return map(value);
    if (value == null || value === !!value || Number.isFinite(value)) return value;
    const inner = (item: unknown) => copy(item, depth - 1);
    if (depth && Array.isArray(value)) return value.map(inner);
    if (depth && Object.getPrototypeOf(value) === Object.prototype)
      return mapValues(value as Record<string, unknown>, inner);
    return fail("invalid", `payload holds ${{}.toString.call(value)}; use plain JSON, and files`);
  };
  return copy(payload, 100);
}

export const mapValues = <A, B>(object: Record<string, A>, map: (value: A) => B): Record<string, B> =>
  Object.fromEntries(Object.entries(object).map(([name, value]) => [name, map(value)]));

export const toFiles = (files: StoredFiles): Record<string, File> =>
  mapValues(files, (file) => new File([file.data], file.name, file));

/** Reads files into memory: a stored `File` only points at a path, which may be gone days later. */
export async function readFiles(files: Record<string, Blob>): Promise<StoredFiles> {
  const stored: StoredFiles = {};
  for (const [field, file] of Object.entries(files)) {
    try {
      const { size, type, name = field } = file as File;
      stored[field] = { name, type, size, data: await file.arrayBuffer() };
    } catch (error) {
      fail("invalid", `file "${field}": ${error}`, error);
    }
  }
  return stored;
}

export function buildRequest(
  config: Config,
  definition: AnyDefinition,
  payload: unknown,
  files: Record<string, File>,
): Request {
  return guarded(definition.type, () => {
    const { method = "POST", url, json, form, ...spec } = definition.request(payload, { files });
    const base = new URL(config.baseUrl ?? "/", location.origin);
    const target = new URL(url, base);
    if (target.origin !== base.origin) throw new Error(`set baseUrl to ${target.origin}`);
    const headers = new Headers(spec.headers);
    if (headers.has("authorization")) throw new Error("credentials would be stored; return them from auth");
    let body: BodyInit | undefined = spec.body;
    if (json !== undefined) {
      body = JSON.stringify(json);
      if (!headers.has("content-type")) headers.set("content-type", "application/json");
    } else if (form) {
      body = new FormData();
      for (const [name, value] of Object.entries(form)) if (value !== undefined) body.append(name, value);
    }
    return new Request(target, { method, headers, body });
  });
}

/** A multipart body gets a new boundary each time it is built, so it is built once and kept as bytes. */
export async function freeze(request: Request): Promise<Frozen> {
  return {
    method: request.method,
    url: request.url,
    headers: Object.fromEntries(request.headers),
    body: await request.arrayBuffer(),
  };
}

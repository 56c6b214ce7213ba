import type { AnyDefinition } from "./command.js";
import { fail, OutboxError } from "./errors.js";
import type { Config } from "./options.js";
import type { Frozen, StoredFiles } from "./record.js";

/** Runs the app's own code for a command, and names the command in what it throws. */
export function guarded<T>(type: string, run: () => T): T {
  try {
    return run();
  } catch (error) {
    if (error instanceof OutboxError) throw error;
    return fail("invalid", `"${type}": ${error}`, error);
  }
}

/** Copies a payload, passing each string through `map`. Refuses what JSON would silently change. */
export function copyPayload(payload: unknown, map: (text: string) => unknown = (text) => text): unknown {
  const json = JSON.stringify(payload, function (this: Record<string, unknown>, key) {
    const value = this[key];
    if (typeof value === "string") return map(value);
    const plain =
      value == null ||
      typeof value === "boolean" ||
      Number.isFinite(value) ||
      [Object.prototype, Array.prototype, null].includes(Object.getPrototypeOf(value));
    if (!plain) throw new TypeError(`payload field "${key}" is not plain JSON; attach blobs as files`);
    return value;
  });
  return json && JSON.parse(json);
}

export const mapValues = <A, B>(object: Record<string, A>, map: (value: A) => B): Record<string, B> =>
  Object.fromEntries(Object.entries(object).map(([name, value]) => [name, map(value)]));

export const toFiles = (files: StoredFiles = {}): Record<string, File> =>
  mapValues(files, (file) => new File([file.data], file.name, file));

/** Reads files into memory: a stored `File` only points at a path, which may be gone days later. */
export async function readFiles(files: Record<string, Blob>, { limits }: Config): Promise<StoredFiles> {
  const stored: StoredFiles = {};
  for (const [field, file] of Object.entries(files)) {
    if (!(file instanceof Blob)) fail("invalid", `file "${field}" is not a Blob`);
    const { size, type, name = field } = file as File;
    if (size > limits.fileBytes) fail("limit", `"${name}" is larger than limits.fileBytes`);
    const data = await file.arrayBuffer().catch((error) => fail("invalid", `cannot read "${name}"`, error));
    stored[field] = { name, type, size, data };
  }
  return stored;
}

export const resolveUrl = (url: string, { baseUrl = "/" }: Config): URL =>
  new URL(url, new URL(baseUrl, location.origin));

export function buildRequest(
  config: Config,
  definition: AnyDefinition,
  payload: unknown,
  files: Record<string, File>,
): Request {
  return guarded(definition.type, () => {
    const { method = "POST", url, json, form, ...spec } = definition.request(payload, { files });
    const target = resolveUrl(url, config);
    if (target.origin !== resolveUrl("", config).origin)
      throw new TypeError(`set baseUrl to ${target.origin}`);
    const headers = new Headers(spec.headers);
    if (headers.has("Authorization"))
      throw new TypeError("credentials would be stored; return them from auth");
    let body: BodyInit | undefined = spec.body;
    if (json !== undefined) {
      body = JSON.stringify(json);
      if (!headers.has("Content-Type")) headers.set("Content-Type", "application/json");
    } else if (form) {
      body = new FormData();
      for (const [name, value] of Object.entries(form)) if (value !== undefined) body.append(name, value);
    }
    return new Request(target, { method, headers, body });
  });
}

/** A multipart body gets a new boundary each time it is built, so it is built once and kept as bytes. */
export async function freeze(request: Request): Promise<Frozen> {
  const body = await request.arrayBuffer();
  return {
    method: request.method,
    url: request.url,
    headers: [...request.headers],
    body: body.byteLength ? body : null,
  };
}

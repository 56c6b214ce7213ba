import { command, type ServerId } from "../../src/index.js";

export interface Note {
  text: string;
  on?: ServerId | undefined;
}

const post = (json: unknown) => ({ url: "/api/notes", json });

export const commands = {
  note: command({
    type: "note",
    entity: (p: Note) => (p.on ? `order:${p.on}` : ""),
    request: (p) => post(p),
  }),
  order: command({
    type: "order",
    entity: (_: Note, { ref }) => `order:${ref}`,
    request: (p) => ({ url: "/api/orders", json: p }),
    serverId: (body: { id: number }) => body.id,
  }),
  count: command({
    type: "count",
    entity: (_: { by: number }) => "counter",
    request: (p) => post(p),
    coalesce: (older, newer) => ({ by: older.by + newer.by }),
  }),
  rename: command({
    type: "rename",
    entity: (_: { text: string; etag: string }) => "order:1",
    request: ({ text, etag }) => ({
      method: "PUT",
      url: "/api/name",
      headers: { "If-Match": etag },
      json: { text },
    }),
    rebase: (p, conflict) => (conflict.etag ? { ...p, etag: conflict.etag } : undefined),
  }),
  photo: command({
    type: "photo",
    request: (p: Note, { files }) => ({ url: "/api/photos", form: { text: p.text, photo: files.photo } }),
  }),
  pay: command({ type: "pay", request: (p: Note) => post(p), optimistic: false }),
};

import { command } from "handoff-client";

export interface Like {
  itemId: string;
  value: boolean;
}

export const setLike = command({
  type: "set-like",
  entity: (p: Like) => `item:${p.itemId}`,
  request: (p) => ({ method: "PUT", url: `/api/items/${p.itemId}/like`, json: { value: p.value } }),
  coalesce: (_older, newer) => newer,
});

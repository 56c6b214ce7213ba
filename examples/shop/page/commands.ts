import { command, type ServerId } from "handoff-client";

// A command states what the user wants. It is stored first, and sent until the server confirms it.

export interface Order {
  /** The server's id, or the ref that stands for it until the order is confirmed. */
  id: ServerId;
  item: string;
  quantity: number;
  status: "queued" | "placed" | "shipped";
  note?: string;
  token?: string;
}

export const placeOrder = command({
  type: "place-order",
  entity: (_: { item: string; quantity: number; token: string }, { ref }) => `order:${ref}`,
  request: (order) => ({ url: "/api/orders", json: order }),
  serverId: (order: Order) => order.id,
});

/** `was` is the note that the user saw. If the server has another, it answers 409 with that one. */
export const setNote = command({
  type: "set-note",
  entity: (p: { order: ServerId; note: string; was: string }) => `order:${p.order}`,
  request: ({ order, ...edit }) => ({ method: "PUT", url: `/api/orders/${order}/note`, json: edit }),
  coalesce: (older, newer) => ({ ...newer, was: older.was }),
  // Nothing is overwritten if the other note is empty or the same. Otherwise the user decides.
  rebase(edit, { body }) {
    const { note } = body as { note: string };
    return note === "" || note === edit.note ? { ...edit, was: note } : undefined;
  },
});

export const setLike = command({
  type: "set-like",
  entity: (p: { product: string; liked: boolean }) => `like:${p.product}`,
  request: ({ product, liked }) => ({ method: "PUT", url: `/api/products/${product}/like`, json: { liked } }),
  coalesce: (_older, newer) => newer,
});

export const addComment = command({
  type: "add-comment",
  entity: (p: { product: string; text: string; token: string }) => `comments:${p.product}`,
  request: ({ product, ...comment }) => ({ url: `/api/products/${product}/comments`, json: comment }),
});

/** The page and the service worker share these. */
export const options = {
  name: "shop",
  commands: [placeOrder, setNote, setLike, addComment],
  backoff: { base: 500, max: 5000 },
};

/** Names a new row before the server has. `randomUUID` is missing on plain HTTP. */
export const newToken = (): string => crypto.getRandomValues(new Uint32Array(3)).join("-");

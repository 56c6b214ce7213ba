import { QueryClient } from "@tanstack/react-query";
import { createOutbox } from "handoff-client";
import { createOverlays, overlay, useOverlaidQuery } from "handoff-client/query";
import { addComment, type Order, options, placeOrder, setLike, setNote } from "./commands.js";

export interface Product {
  id: string;
  name: string;
  cents: number;
  likes: number;
  liked: boolean;
}

export interface Comment {
  product: string;
  author: string;
  text: string;
  token: string;
}

/** A real shop takes this from its session. */
const user = "demo";

export const outbox = createOutbox({ ...options, user });
export const queryClient = new QueryClient({ defaultOptions: { queries: { retry: false } } });

// The fetched data may hold a write already, if its answer was lost. So each rule sets, and never blindly adds.
const overlays = createOverlays(outbox, queryClient, [
  overlay(placeOrder, {
    queryKey: () => ["orders"],
    apply: (orders: Order[], order, { id, receipt }): Order[] =>
      orders.some(({ token }) => token === order.token)
        ? orders.map((it) => (it.token === order.token ? { ...it, id } : it))
        : [...orders, { ...order, id, status: receipt ? "placed" : "queued" }],
  }),
  overlay(setNote, {
    queryKey: () => ["orders"],
    apply: (orders: Order[], { order, note }) => orders.map((it) => (it.id === order ? { ...it, note } : it)),
  }),
  overlay(setLike, {
    queryKey: () => ["products"],
    apply: (products: Product[], { product, liked }) =>
      products.map((it) =>
        it.id === product ? { ...it, liked, likes: it.likes - Number(it.liked) + Number(liked) } : it,
      ),
  }),
  overlay(addComment, {
    queryKey: () => ["comments"],
    apply: (comments: Comment[], comment) =>
      comments.some(({ token }) => token === comment.token)
        ? comments
        : [...comments, { ...comment, author: user }],
  }),
]);

export async function fetchJson<T>(url: string, init: RequestInit): Promise<T> {
  const response = await fetch(url, init);
  if (!response.ok) throw new Error(`the server answered ${response.status}`);
  return response.json();
}

interface Lists {
  orders: Order;
  products: Product;
  comments: Comment;
}

// The cache holds only confirmed data. A copy of it lets the page start without a network.
const copyOf = (name: unknown) => `shop:${user}:${name}`;
queryClient.getQueryCache().subscribe((event) => {
  if (event.type !== "updated" || event.action.type !== "success" || !event.query.meta?.keep) return;
  try {
    localStorage.setItem(copyOf(event.query.queryKey[0]), JSON.stringify(event.query.state.data));
  } catch (error) {
    console.warn("no room for the offline copy", error);
  }
});

/** One of the server's lists, with the pending commands laid over it. */
export function useList<Name extends keyof Lists>(name: Name): Lists[Name][] {
  const { data } = useOverlaidQuery<Lists[Name][]>(overlays, {
    queryKey: [name],
    queryFn: ({ signal }) => fetchJson(`/api/${name}`, { signal }),
    initialData: () => JSON.parse(localStorage.getItem(copyOf(name)) ?? "[]"),
    initialDataUpdatedAt: 0,
    refetchInterval: 1500,
    meta: { keep: true },
  });
  return data ?? [];
}

/** Ends the pause that a 401 began. */
export async function signIn(): Promise<void> {
  const session = await fetchJson<{ user: string }>("/api/login", {
    method: "POST",
    signal: AbortSignal.timeout(10_000),
  });
  await outbox.login(session.user);
}

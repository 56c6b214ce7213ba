import { useEnqueue } from "handoff-client/react";
import { useState } from "react";
import { Failure } from "./attention.js";
import { outbox, useList } from "./client.js";
import { type Order, setNote } from "./commands.js";

export function Orders() {
  const orders = useList("orders");
  return (
    <section className="card" aria-label="Your orders">
      <h2>Your orders</h2>
      {orders.length === 0 && <p className="quiet">None yet. Order something, online or not.</p>}
      <ul className="orders">
        {orders.toReversed().map((order) => (
          <Row key={order.token ?? order.id} order={order} />
        ))}
      </ul>
    </section>
  );
}

function Row({ order }: { order: Order }) {
  const { enqueue, saving, error } = useEnqueue(outbox, setNote);
  // `was` is taken when typing begins, so that an edit which arrives meanwhile is a conflict.
  const [draft, setDraft] = useState<{ note: string; was: string }>();
  const saved = order.note ?? "";
  return (
    <li>
      <span className="quiet">{typeof order.id === "number" ? `#${order.id}` : "new"}</span>
      <b>
        {order.quantity} × {order.item}
      </b>
      <form
        className="row"
        onSubmit={(event) => {
          event.preventDefault();
          if (!draft || saving) return;
          // The id of an unconfirmed order is a ref, so this waits for the order and then gets its real id.
          enqueue({ order: order.id, ...draft }).then(
            () => setDraft((now) => (now && now !== draft ? { ...now, was: draft.note } : undefined)),
            () => {},
          );
        }}
      >
        <input
          aria-label={`Delivery note for ${order.item}`}
          placeholder="Delivery note…"
          maxLength={200}
          value={draft?.note ?? saved}
          onChange={(event) => setDraft({ note: event.target.value, was: draft?.was ?? saved })}
        />
        {draft && <button type="submit">Save</button>}
      </form>
      <span className={`pill ${{ queued: "warn", placed: "", shipped: "ok" }[order.status]}`}>
        {order.status}
      </span>
      <Failure error={error} />
    </li>
  );
}

import { useEnqueue } from "handoff-client/react";
import { useState } from "react";
import { Failure } from "./attention.js";
import { type Comment, outbox, type Product, useList } from "./client.js";
import { addComment, newToken, placeOrder, setLike } from "./commands.js";

const price = new Intl.NumberFormat("en", { style: "currency", currency: "EUR" });

export function Products() {
  const comments = useList("comments");
  return (
    <section className="products" aria-label="Products">
      {useList("products").map((product) => (
        <Card
          key={product.id}
          product={product}
          comments={comments.filter((it) => it.product === product.id)}
        />
      ))}
    </section>
  );
}

function Card({ product, comments }: { product: Product; comments: Comment[] }) {
  const { id, name, cents, liked, likes } = product;
  const order = useEnqueue(outbox, placeOrder);
  const like = useEnqueue(outbox, setLike);
  const comment = useEnqueue(outbox, addComment);
  const [text, setText] = useState("");
  return (
    <article className={`card product ${id}`} aria-label={name}>
      <svg className="cup" viewBox="0 0 160 84" aria-hidden="true">
        <path className="steam" d="M68 26c-6-7 5-9 0-17m12 17c-6-7 5-9 0-17m12 17c-6-7 5-9 0-17" />
        <path className="handle" d="M104 42c18-3 16 19-5 19" />
        <path d="M54 35h52v12a26 24 0 0 1-52 0zM46 73h68a6 6 0 0 1-6 5H52a6 6 0 0 1-6-5z" />
      </svg>
      <h2>
        {name} <small>{price.format(cents / 100)}</small>
      </h2>
      <div className="row">
        <button
          type="button"
          className="primary"
          aria-label={`Order ${name}`}
          onClick={() => order.enqueue({ item: id, quantity: 1, token: newToken() })}
        >
          Order
        </button>
        <button
          type="button"
          className="like"
          aria-label={`Like ${name}`}
          aria-pressed={liked}
          onClick={() => like.enqueue({ product: id, liked: !liked })}
        >
          <svg viewBox="0 0 24 24" aria-hidden="true">
            <path d="M12 20C5 15 3 12 3 9a4.6 4.6 0 0 1 9-1.5A4.6 4.6 0 0 1 21 9c0 3-2 6-9 11z" />
          </svg>
          {likes}
        </button>
      </div>
      <ul className="comments">
        {comments.slice(-3).map((it, index) => (
          <li key={it.token || index}>
            <b>{it.author}</b> {it.text}
          </li>
        ))}
      </ul>
      <form
        className="row"
        onSubmit={(event) => {
          event.preventDefault();
          if (!text.trim() || comment.saving) return;
          // The field is cleared only once its text is on disk. A failure shows in `error`.
          comment.enqueue({ product: id, text, token: newToken() }).then(
            () => setText((now) => (now === text ? "" : now)),
            () => {},
          );
        }}
      >
        <input
          aria-label={`Comment on ${name}`}
          placeholder="Comment…"
          maxLength={200}
          value={text}
          onChange={(event) => setText(event.target.value)}
        />
        <button type="submit">Post</button>
      </form>
      <Failure error={order.error ?? like.error ?? comment.error} />
    </article>
  );
}

import { useQuery } from "@tanstack/react-query";
import { scope } from "handoff-client/async";
import { fetchJson } from "./client.js";

const get =
  <T,>(url: string) =>
  (signal: AbortSignal) =>
    fetchJson<T>(url, { signal });

/** Three requests under one timeout. Without the totals there is no dashboard; the others may be missing. */
const load = ({ signal }: { signal: AbortSignal }) =>
  scope(
    async ({ required, optional, warnings }) => {
      const brief = { timeout: 1500 };
      const [totals, bestsellers, activity] = await Promise.all([
        required(get<{ orders: number; shipped: number }>("/api/totals")),
        optional("The bestseller", get<{ name: string }[]>("/api/bestsellers"), brief),
        optional("The last event", get<{ type: string }[]>("/api/activity?limit=1"), brief),
      ]);
      return { totals, bestsellers, activity, warnings };
    },
    { signal, timeout: 4000 },
  );

export function Dashboard() {
  const { data, error } = useQuery({
    queryKey: ["dashboard"],
    queryFn: load,
    refetchInterval: 1500,
    networkMode: "always",
  });
  const figures = {
    Orders: data?.totals.orders,
    Shipped: data?.totals.shipped,
    Bestseller: data?.bestsellers?.[0]?.name,
    "Last event": data?.activity?.[0]?.type,
  };
  return (
    <section className="card" aria-label="Dashboard">
      <h2>
        Dashboard <small>one required and two optional requests, one timeout</small>
      </h2>
      <dl className="figures">
        {Object.entries(figures).map(([name, value]) => (
          <div key={name}>
            <dt>{name}</dt>
            <dd>{value ?? "–"}</dd>
          </div>
        ))}
      </dl>
      {error ? (
        <p className="failure">The totals cannot be loaded, so these figures may be old.</p>
      ) : (
        data?.warnings.map(({ name, status }) => (
          <p key={name} className="warning">
            {name} {status === "timeout" ? "took too long" : "failed to load"}. The rest is up to date.
          </p>
        ))
      )}
    </section>
  );
}

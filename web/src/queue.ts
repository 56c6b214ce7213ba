import type { Command } from "./command.js";
import type { Config } from "./options.js";
import { type Stored, view } from "./record.js";

/** Milliseconds without a heartbeat after which another tab sends a command that is in flight. */
export const LEASE = 3000;
const TOMBSTONES = 1000;

export interface Entry {
  record: Stored;
  command: Command;
  /** When it may be sent, on the monotonic clock. */
  due: number;
  /** When this revision was first seen, on the monotonic clock. */
  seen: number;
}

/**
 * One tab's copy of one user's commands. Changes may arrive late, twice or out of order. It only proposes what
 * to send: the transaction that records the attempt checks again.
 */
export class Queue {
  readonly entries = new Map<string, Entry>();
  /** Each entity's commands, in order. */
  readonly lanes = new Map<string, Entry[]>();
  readonly #gone = new Set<string>();
  readonly #config: Config;

  constructor(config: Config) {
    this.#config = config;
  }

  /** Returns whether the record was news. */
  put(record: Stored): boolean {
    const { id, seq, entity, wait } = record;
    const known = this.entries.get(id)?.record;
    if (this.#gone.has(seq + id) || (known?.seq === seq && known.revision >= record.revision)) return false;
    if (known) this.#unlink(known);
    const seen = performance.now();
    // The wall clock can shorten a stored wait but never lengthen it.
    const left = record.state === "sending" ? LEASE : Math.min(wait, record.at + wait - Date.now());
    const entry = { record, command: view(record, this.#config), seen, due: seen + left };
    const lane = this.lanes.get(entity) ?? [];
    const first = seq < (lane[0]?.record.seq ?? 0);
    lane.splice(first ? 0 : lane.findLastIndex((other) => other.record.seq < seq) + 1, 0, entry);
    this.lanes.set(entity, lane);
    this.entries.set(id, entry);
    return true;
  }

  /** Returns whether the removal was news. */
  delete({ id, seq }: Stored): boolean {
    if (this.#gone.has(seq + id)) return false;
    this.#gone.add(seq + id);
    if (this.#gone.size > TOMBSTONES) this.#gone.delete(this.#gone.values().next().value as string);
    const known = this.entries.get(id)?.record;
    if (known?.seq === seq) {
      this.#unlink(known);
      this.entries.delete(id);
    }
    return true;
  }

  #unlink(record: Stored): void {
    const lane = this.lanes.get(record.entity) as Entry[];
    lane.splice(
      lane.findIndex((entry) => entry.record === record),
      1,
    );
    if (!lane.length) this.lanes.delete(record.entity);
  }
}

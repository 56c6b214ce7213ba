import { type Command, isLive } from "./command.js";
import type { Config } from "./options.js";
import { isOverdue, type Stored, view } from "./record.js";

/** Milliseconds without a heartbeat after which another tab sends a command that is in flight. */
export const LEASE = 3000;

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
export function createQueue(config: Config) {
  const entries = new Map<string, Entry>();
  /** Each entity's commands, in order. */
  const lanes = new Map<string, Entry[]>();
  /** The ids of the latest removals, by `seq`. */
  const gone = new Map<number, string>();
  const mostGone = 1000;

  /** Kept as it goes, so that reading the status takes no longer with a long queue. */
  const counts = { pending: 0, sending: 0, stuck: 0, overdue: 0 };

  function count({ command }: Entry, step: number): void {
    counts[isLive(command) ? "pending" : "stuck"] += step;
    if (command.state === "sending") counts.sending += step;
    if (command.overdue) counts.overdue += step;
  }

  function unlink(entry: Entry): void {
    count(entry, -1);
    const { entity } = entry.record;
    const lane = lanes.get(entity) as Entry[];
    lane.splice(lane.indexOf(entry), 1);
    if (!lane.length) lanes.delete(entity);
  }

  return {
    entries,
    lanes,
    counts,
    /** Returns whether the record was news. */
    put(record: Stored): boolean {
      const { id, seq, entity, wait } = record;
      const known = entries.get(id);
      const newer = known?.record.seq === seq ? record.revision - known.record.revision : 1;
      if (
        gone.get(seq) === id ||
        newer < 0 ||
        (!newer && known?.command.overdue === isOverdue(record, config))
      )
        return false;
      const seen = performance.now();
      // The wall clock can shorten a stored wait but never lengthen it.
      const left = record.state === "sending" ? LEASE : Math.min(wait, record.at + wait - Date.now());
      const entry = { record, command: view(record, config), seen, due: seen + left };
      const lane = lanes.get(entity) ?? [];
      let index = 0;
      // The usual cases, a new first and a new last, take no search.
      if (seq > (lane[0]?.record.seq ?? seq))
        index = lane.findLastIndex((other) => other.record.seq < seq) + 1;
      lane.splice(index, 0, entry);
      lanes.set(entity, lane);
      entries.set(id, entry);
      count(entry, 1);
      // Only now, so that the lane is never empty and keeps its place among the others.
      if (known) unlink(known);
      return true;
    },
    /** Returns whether the removal was news. */
    delete({ id, seq }: Stored): boolean {
      if (gone.get(seq) === id) return false;
      if (gone.set(seq, id).size > mostGone) {
        const [oldest] = gone.keys();
        gone.delete(oldest as number);
      }
      const known = entries.get(id);
      if (known?.record.seq === seq) {
        unlink(known);
        entries.delete(id);
      }
      return true;
    },
  };
}

export type Queue = ReturnType<typeof createQueue>;

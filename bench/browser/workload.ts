export const ENTITIES = 100;

export interface Write {
  entity: number;
  /** Counts the entity's writes from 0. */
  turn: number;
  text: string;
}

declare global {
  var contestant: {
    /** Enqueues `count` writes one after the other, and returns the milliseconds that each took. */
    fill(count: number): Promise<number[]>;
    /** Resolves when the queue is empty. */
    drain(): Promise<void>;
  };
}

export const urlOf = ({ entity }: Write): string => `/api/items/${entity}`;

let written = 0;

export async function enqueueTimes(
  count: number,
  enqueue: (payload: Write) => Promise<unknown>,
): Promise<number[]> {
  const times: number[] = [];
  for (; times.length < count; written++) {
    const payload = {
      entity: written % ENTITIES,
      turn: Math.floor(written / ENTITIES),
      text: "x".repeat(200),
    };
    const start = performance.now();
    await enqueue(payload);
    times.push(performance.now() - start);
  }
  return times;
}

import { command, createOutbox, OutboxError } from "../../../web/src/index.js";

/** An entry of the journal, as in journal_test.go. */
interface Entry {
  ID: number;
  Account: number;
  Amount: number;
  Receipt: number;
  Status: number;
}

const ASKED = 0;
const SAVED = 1;
/** The outbox has lost the command, or given up on it. */
const GONE = 999;

const transfer = command<Entry, Pick<Entry, "Receipt">>({
  type: "transfer",
  entity: ({ Account }) => `account:${Account}`,
  request: (json) => ({ url: "/transfers", json }),
});

const outbox = createOutbox({
  commands: [transfer],
  user: "customer",
  baseUrl: `${new URLSearchParams(location.search).get("api")}`,
  timeout: 3000,
  backoff: { base: 50, max: 500 },
});

const post = (path: string, entries: Entry[] = []) =>
  fetch(path, { method: "POST", body: JSON.stringify(entries) });

async function answer(entry: Entry): Promise<Entry> {
  try {
    const { status, body } = await outbox.confirmed<Pick<Entry, "Receipt">>(`${entry.ID}`);
    return { ...entry, Status: status, Receipt: body.Receipt };
  } catch (error) {
    if (!(error instanceof OutboxError)) throw error;
    console.error(entry.ID, error.message);
    return { ...entry, Status: GONE };
  }
}

async function run(lane: number): Promise<never> {
  for (;;) {
    const work: Entry[] = await (await post(`/work/${lane}`)).json();
    // What was saved before a crash is not enqueued again: from then on it is the outbox's to deliver.
    const unsaved = work.filter(({ Status }) => Status === ASKED);
    await Promise.all(unsaved.map((entry) => outbox.enqueue(transfer, entry, { id: `${entry.ID}` })));
    await post(
      "/journal",
      unsaved.map((entry) => ({ ...entry, Status: SAVED })),
    );
    await post("/journal", await Promise.all(work.map(answer)));
    await new Promise((resolve) => setTimeout(resolve, 1000));
  }
}

await Promise.all([run(0), run(1)]);

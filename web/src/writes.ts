import type { AnyDefinition, Receipt } from "./command.js";
import { fail } from "./errors.js";
import type { Config } from "./options.js";
import { refOf, type Stored, type StoredFiles, unattempted } from "./record.js";
import { buildRequest, copyPayload, guarded, mapValues, toFiles } from "./request.js";
import { FILES, findCommand, findReceipt, REQUEST, remove, result, type Tx, update } from "./store.js";

const RECEIPTS = 10_000;

/** A command that is about to be stored. */
export interface Draft {
  definition: AnyDefinition;
  user: string;
  id: string;
  payload: unknown;
  after: readonly string[];
  files: StoredFiles;
  bytes: number;
}

export const getFiles = async (tx: Tx, { seq }: Stored): Promise<StoredFiles> =>
  (await result<StoredFiles | undefined>(tx.blobs.get([seq, FILES]))) ?? {};

/** Checks a draft, puts in the server ids that are known, and finds what it must wait for. */
async function link(tx: Tx, config: Config, draft: Draft, seq = Infinity) {
  const { definition, user, id } = draft;
  const { type, version = 1 } = definition;
  const targets = new Map(draft.after.map((target) => [target, false]));
  const copy = copyPayload(draft.payload, (text) => {
    const target = /^~ref~(.+)~$/.exec(text)?.[1];
    if (target) targets.set(target, true);
    return text;
  });
  if (JSON.stringify([copy]).length > config.limits.payloadLength) {
    fail("limit", `"${type}" is over limits.payloadLength`);
  }
  const after: string[] = [];
  const serverIds = new Map<string, unknown>();
  for (const [target, needsId] of targets) {
    // Waiting only for earlier commands rules out cycles.
    if (((await findCommand(tx, user, target))?.seq ?? seq) < seq) after.push(target);
    else {
      const receipt = await findReceipt(tx, user, target);
      if (needsId ? receipt?.serverId == null : !receipt) {
        fail("not-found", `"${type}" depends on ${target}, which is gone or has no serverId`);
      }
      serverIds.set(refOf(target), receipt?.serverId);
    }
  }
  const payload = copyPayload(copy, (text) => serverIds.get(text) ?? text);
  buildRequest(config, definition, payload, toFiles(draft.files));
  const entity = guarded(type, () => `${definition.entity?.(payload, { ref: refOf(id) }) ?? ""}`);
  return { type, version, payload, entity, after };
}

/** Stores a new command, or merges it into its entity's last one if `mayMerge`. */
export async function add(tx: Tx, config: Config, draft: Draft, mayMerge: boolean): Promise<Stored> {
  const { definition, user, id, files, bytes } = draft;
  const fields = await link(tx, config, draft);
  if (mayMerge && !bytes && definition.coalesce && !definition.serverId) {
    const cursor = tx.commands.index("entity").openCursor([user, fields.entity], "prev");
    const last: Stored | undefined = (await result<IDBCursorWithValue | null>(cursor))?.value;
    if (
      last?.type === fields.type &&
      last.version === fields.version &&
      last.state === "pending" &&
      !last.attempts &&
      !last.bytes &&
      fields.after.every((target) => last.after.includes(target))
    ) {
      const payload = guarded(last.type, () => definition.coalesce?.(last.payload, fields.payload));
      return rewrite(tx, config, last, definition, payload);
    }
  }
  const record = {
    ...fields,
    ...unattempted(),
    id,
    user,
    bytes,
    files: mapValues(files, ({ data, ...info }) => info),
    createdAt: Date.now(),
    revision: 1,
    rebases: 0,
  };
  const stored = { ...record, seq: await result<number>(tx.commands.add(record)) };
  if (bytes) tx.blobs.put(files, [stored.seq, FILES]);
  tx.change.put.push(stored);
  return stored;
}

/** Gives a command a new payload and a new key, in its old place. The caller has checked that it is editable. */
export async function rewrite(
  tx: Tx,
  config: Config,
  record: Stored,
  definition: AnyDefinition,
  payload: unknown,
  rebases = 0,
): Promise<Stored> {
  const draft = { ...record, definition, payload, files: await getFiles(tx, record) };
  const fields = await link(tx, config, draft, record.seq);
  tx.blobs.delete([record.seq, REQUEST]);
  return update(tx, record, { ...fields, ...unattempted(), rebases });
}

/** Removes a command: confirmed with a receipt, discarded without. Its dependants learn of it in the same commit. */
export async function finish(tx: Tx, record: Stored, receipt?: Receipt): Promise<void> {
  const { user, id } = record;
  const ref = refOf(id);
  const serverId = receipt?.serverId;
  const longestReceipt = 16_384;
  remove(tx, record, receipt);
  const [dependants, count = 0] = await Promise.all([
    result<Stored[]>(tx.commands.index("after").getAll(id)),
    receipt &&
      result<number>(
        tx.receipts.add({
          ...receipt,
          ...(JSON.stringify(receipt).length > longestReceipt && { body: undefined }),
          user,
          id,
        }),
      ),
  ]);
  if (count > RECEIPTS) tx.receipts.delete(count - RECEIPTS);
  for (const dependant of dependants) {
    if (dependant.user !== user) continue;
    let orphaned = !receipt;
    const payload = copyPayload(dependant.payload, (text) => {
      if (text !== ref) return text;
      orphaned ||= serverId == null;
      return serverId ?? text;
    });
    update(tx, dependant, {
      payload,
      // Later commands name the entity by its server id, and must queue behind these.
      entity: dependant.entity.replaceAll(ref, () => `${serverId ?? ref}`),
      after: dependant.after.filter((target) => target !== id),
      ...(orphaned && { state: "failed", problem: { reason: "dependency" } }),
    });
  }
}

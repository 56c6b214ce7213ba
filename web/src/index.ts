export type { EnqueueOptions, Outbox, Status, Target, Ticket } from "./api.js";
export {
  type Command,
  type CommandRequest,
  command,
  type Definition,
  type FileInfo,
  isCommand,
  type Problem,
  type Reason,
  type Receipt,
  type Reply,
  type ServerId,
  type State,
} from "./command.js";
export { type ErrorCode, OutboxError } from "./errors.js";
export type { Credentials, Limits, OutboxOptions } from "./options.js";
export { createOutbox } from "./outbox.js";

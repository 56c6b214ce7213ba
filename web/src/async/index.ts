export { type BoundedOptions, bounded } from "./bounded.js";
export { limit } from "./limit.js";
export { type Backoff, backoff, parseRetryAfter, type RetryOptions, retry } from "./retry.js";
export { type Scope, type ScopeOptions, scope, type Warning } from "./scope.js";
export { shared } from "./shared.js";
export {
  type Deadline,
  delay,
  detach,
  type LinkedSignal,
  linkSignal,
  type Result,
  settle,
  type Task,
  withDeadline,
} from "./signal.js";

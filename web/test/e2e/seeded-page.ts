import { options } from "../../../examples/shop/page/commands.js";
import { createOutbox } from "../../src/index.js";

const outbox = createOutbox({ ...options, user: "demo", backoff: { base: 10, max: 100 }, timeout: 5000 });

const driver = {
  status: outbox.status,
  /** With an id, no command is merged into another, so each must show in the server's rows. */
  async enqueue(commands: { id: string; type: string; payload: unknown }[]) {
    for (const { id, type, payload } of commands) {
      const definition = options.commands.find((it) => it.type === type);
      await outbox.enqueue(definition as never, payload, { id });
    }
  },
};

declare global {
  var shopDriver: typeof driver;
}
globalThis.shopDriver = driver;

import { drainOnSync } from "../../src/sw.js";
import { commands } from "./commands.js";

drainOnSync({ commands: Object.values(commands), backoff: { base: 10, max: 40 } });

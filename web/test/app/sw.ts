import { drainOnSync } from "handoff-client/sw";
import { setLike } from "./commands";

drainOnSync({ commands: [setLike] });

import { start } from "../start.js";
import { LiveView } from "./live.js";
import { Switches } from "./switches.js";

start(
  "/shop.bundle.js",
  <aside aria-label="Demo">
    <Switches />
    <LiveView />
  </aside>,
);

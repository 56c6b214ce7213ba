import { QueryClient } from "@tanstack/react-query";
import { command, createOutbox } from "handoff-client";
import "handoff-client/async";
import { createOverlays } from "handoff-client/query";
import { useCommands, useStatus } from "handoff-client/react";
import { requestSync } from "handoff-client/sw";
import { createElement } from "react";
import { renderToString } from "react-dom/server";

const ping = command({ type: "ping", request: () => ({ url: "/ping" }) });
const outbox = createOutbox({ commands: [ping], user: "alice" });
createOverlays(outbox, new QueryClient(), []);
requestSync(outbox);

function Page() {
  return createElement(
    "p",
    null,
    `${useStatus(outbox).pending} pending, ${useCommands(outbox).length} listed`,
  );
}

console.log(renderToString(createElement(Page)), await outbox.enqueue(ping, {}).catch((error) => error.code));

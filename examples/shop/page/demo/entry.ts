// One bundle is both the page and its service worker. `require` runs only the half that is wanted, and at once,
// as a worker's listeners need. An app of your own builds worker.ts as a second entry.
if ("document" in globalThis) require("./panel.js");
else require("../worker.js");

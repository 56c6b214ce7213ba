// Keeps a page up to date. Everything else works without a script.

const PERIOD_MS = 2000;
// The wait is this many times what the last answer took, so that an open tab keeps the database busy only briefly.
const IDLE_FACTOR = 30;
const LONGEST_WAIT_MS = 30_000;

const keyOf = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

// Changes only what differs, so that focus and ticked boxes stay. A node with a key is never reused for another.
function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (!(old instanceof Element)) {
    old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes)
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);

  const spare = [...old.childNodes];
  const wanted = [...fresh.childNodes].map((child) => {
    const i = spare.findIndex((node) => keyOf(node) === keyOf(child));
    if (i < 0) return child;
    const [kept] = spare.splice(i, 1);
    patch(kept, child);
    return kept;
  });
  for (const node of spare) node.remove();
  wanted.forEach((node, i) => {
    if (old.childNodes[i] !== node) old.insertBefore(node, old.childNodes[i] ?? null);
  });
}

function show(live, fresh) {
  const focused = document.activeElement;
  patch(live, fresh);
  // Moving a node takes its focus away.
  if (document.activeElement !== focused)
    (focused.isConnected ? focused : live.closest("main")).focus({ preventScroll: true });
}

function keepUpToDate(live, pause, stale) {
  let paused = false;
  let busy = false;
  let timer;
  const selecting = () => !getSelection().isCollapsed && getSelection().containsNode(live, true);
  const wanted = () => !paused && !document.hidden && !selecting();
  const say = (text) => {
    if (stale.textContent !== text) stale.textContent = text;
  };

  async function update() {
    const answer = await fetch(location.href, { signal: AbortSignal.timeout(LONGEST_WAIT_MS) });
    const page = new DOMParser().parseFromString(await answer.text(), "text/html");
    const fresh = page.getElementById("live");
    if (fresh && wanted()) show(live, fresh);
    say(fresh ? "" : `Out of date. ${page.querySelector("[role=alert]")?.textContent ?? "Reload the page."}`);
  }

  async function tick() {
    if (busy) return;
    clearTimeout(timer);
    busy = true;
    const began = performance.now();
    if (wanted()) await update().catch(() => say("Out of date. The console does not answer."));
    busy = false;
    timer = setTimeout(
      tick,
      Math.min(Math.max(PERIOD_MS, IDLE_FACTOR * (performance.now() - began)), LONGEST_WAIT_MS),
    );
  }

  pause.hidden = false;
  pause.addEventListener("click", () => {
    paused = !paused;
    pause.textContent = paused ? "Resume updates" : "Pause updates";
    pause.classList.toggle("paused", paused);
    tick();
  });
  document.addEventListener("visibilitychange", tick);
  timer = setTimeout(tick, PERIOD_MS);
}

const live = document.getElementById("live");
if (live) keepUpToDate(live, document.getElementById("pause"), document.getElementById("stale"));

// A second click would start a second replay.
let sent = false;
addEventListener("pageshow", () => {
  sent = false;
});
addEventListener("submit", (event) => {
  if (event.target.getAttribute("action").startsWith("replay?")) {
    if (sent) event.preventDefault();
    sent = true;
  }
});

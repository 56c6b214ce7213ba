import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { build } from "esbuild";
import { type Browser, type BrowserContext, chromium } from "playwright-core";

/** A name that Chromium maps to loopback and does not treat as a secure context. */
export const LAN_HOST = "lan.test";

function launchOptions(args: readonly string[]) {
  const onPath = (process.env.PATH ?? "")
    .split(delimiter)
    .flatMap((dir) => ["chromium", "chromium-browser", "google-chrome"].map((name) => join(dir, name)));
  const executablePath = process.env.CHROMIUM ?? onPath.find(existsSync);
  if (!executablePath) throw new Error("no Chromium on PATH; install it, or set CHROMIUM to its path");
  return {
    executablePath,
    args: [
      "--disable-gpu",
      "--disable-quic",
      "--disable-background-networking",
      "--disable-component-update",
      "--disable-sync",
      "--no-proxy-server",
      `--host-resolver-rules=MAP ${LAN_HOST} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost`,
      ...args,
    ],
  };
}

/** Starts Chromium. Its contexts keep IndexedDB in memory. */
export const launch = (args: readonly string[] = []): Promise<Browser> =>
  chromium.launch(launchOptions(args));

/** Starts Chromium on a profile directory, so that IndexedDB is on disk and outlives the process. */
export const launchProfile = (dir: string, args: readonly string[] = []): Promise<BrowserContext> =>
  chromium.launchPersistentContext(dir, launchOptions(args));

/** Bundles a script for a page or a worker. Strict Mode is active only in `development`. */
export async function bundle(entry: string, mode = "development"): Promise<string> {
  const { outputFiles } = await build({
    entryPoints: [entry],
    bundle: true,
    write: false,
    jsx: "automatic",
    logLevel: "error",
    define: { "process.env.NODE_ENV": JSON.stringify(mode) },
  });
  return outputFiles.map((file) => file.text).join("");
}

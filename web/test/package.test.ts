import { execFile } from "node:child_process";
import { cp, mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { gzipSync } from "node:zlib";
import { build } from "vite";
import { afterAll, beforeAll, expect, test } from "vitest";

const root = fileURLToPath(new URL("..", import.meta.url));
let app: string;
let tarball: string;

async function run(cwd: string, file: string, ...args: string[]): Promise<string> {
  const { stdout } = await promisify(execFile)(file, args, { cwd, timeout: 240_000 }).catch((error) => {
    throw new Error(`${error.message}\n${error.stdout}`);
  });
  return stdout;
}

// A fresh app outside the checkout gets the packed package, and the versions that are installed here.
beforeAll(async () => {
  app = await mkdtemp(join(tmpdir(), "handoff-app-"));
  await cp(join(root, "test/app"), app, { recursive: true });
  await writeFile(join(app, "package.json"), JSON.stringify({ private: true, type: "module" }));
  const packed = await run(root, "npm", "pack", "--silent", "--pack-destination", app);
  tarball = join(app, `${packed.trim().split("\n").at(-1)}`);
  const { packages } = JSON.parse(await readFile(join(root, "package-lock.json"), "utf8"));
  const others = [
    "vite",
    "typescript",
    "react",
    "react-dom",
    "@types/react",
    "@types/react-dom",
    "@tanstack/react-query",
  ];
  const pinned = others.map((name) => `${name}@${packages[`node_modules/${name}`].version}`);
  await run(
    app,
    "npm",
    "install",
    "--prefer-offline",
    "--ignore-scripts",
    "--no-audit",
    "--no-fund",
    tarball,
    ...pinned,
  );
}, 300_000);

afterAll(() => rm(app, { recursive: true, force: true }));

test("the package passes publint", async () => {
  expect(await run(root, "npx", "publint", "run", tarball, "--strict")).toContain("All good");
});

test("a fresh Vite app type-checks and builds with every entry point", async () => {
  await run(app, "npx", "tsc");
  await run(app, "npx", "vite", "build");
  expect(await readFile(join(app, "dist/index.html"), "utf8")).toMatch(/assets\/.*\.js/);
});

test("Node imports every entry point without a DOM, renders, and exits by itself", async () => {
  expect(await run(app, process.execPath, "render.js")).toBe("<p>0 pending, 0 listed</p> signed-out\n");
});

test("everything the core exports is at most 8,000 bytes, minified and gzipped with its dependencies", async () => {
  const built = await build({
    configFile: false,
    logLevel: "silent",
    root: app,
    build: {
      write: false,
      rolldownOptions: {
        input: join(app, "node_modules/handoff-client/dist/index.js"),
        preserveEntrySignatures: "strict",
      },
    },
  });
  const code = "output" in built ? built.output[0].code : "";
  expect(code).toContain("createOutbox");
  expect(gzipSync(code, { level: 9 }).length).toBeLessThanOrEqual(8000);
});

import { spawnSync } from "node:child_process";
import { mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, onTestFinished, test } from "vitest";

const web = fileURLToPath(new URL("..", import.meta.url));
const root = join(web, "..");

/** Each block keeps its line numbers, so that an error points into its page. */
function blocksOf(page: string): { name: string; code: string }[] {
  const text = readFileSync(join(root, page), "utf8");
  return [...text.matchAll(/^ *```(tsx?)\n(.*?)^ *```$/gms)].map(({ index, 1: language, 2: code }) => {
    const line = text.slice(0, index).split("\n").length;
    return {
      name: `${page.replace("/", "-")}-${line}.${language}`,
      code: `${"\n".repeat(line)}${code}export {};\n`,
    };
  });
}

test("the manual's TypeScript passes the strict compiler", () => {
  const blocks = [".", "docs", "web"]
    .flatMap((folder) => readdirSync(join(root, folder)).map((name) => join(folder, name)))
    .filter((page) => page.endsWith(".md"))
    .flatMap(blocksOf);
  expect(blocks).not.toEqual([]);

  // Here the blocks find React and TanStack Query, and git and the linters do not find the blocks.
  mkdirSync(join(web, "node_modules/.cache"), { recursive: true });
  const folder = mkdtempSync(join(web, "node_modules/.cache/docs-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  for (const { name, code } of blocks) writeFileSync(join(folder, name), code);

  const manifest = JSON.parse(readFileSync(join(web, "package.json"), "utf8"));
  const paths = Object.entries<{ default?: string }>(manifest.exports).flatMap(([entry, target]) =>
    target.default ? [[join(manifest.name, entry), [join(web, target.default.replace("dist", "src"))]]] : [],
  );
  const project = {
    extends: join(web, "tsconfig.json"),
    compilerOptions: { paths: Object.fromEntries(paths), types: [] },
    files: [join(web, "test/docs/fixture.ts"), ...blocks.map(({ name }) => name)],
    include: [],
  };
  writeFileSync(join(folder, "tsconfig.json"), JSON.stringify(project));
  writeFileSync(join(folder, "package.json"), JSON.stringify({ type: "module" }));

  const tsc = spawnSync(join(web, "node_modules/.bin/tsc"), {
    cwd: folder,
    encoding: "utf8",
    timeout: 80_000,
  });
  expect(tsc.stdout + tsc.stderr).toBe("");
  expect(tsc.status).toBe(0);
});

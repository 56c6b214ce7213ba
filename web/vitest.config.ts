import { defineConfig } from "vitest/config";

// The limits are generous because they only end a test that has already gone wrong.
export default defineConfig({
  test: {
    include: ["test/**/*.test.ts"],
    testTimeout: 90_000,
    hookTimeout: 90_000,
    expect: { poll: { timeout: 45_000, interval: 20 } },
    maxWorkers: 2,
  },
});

// What the manual's examples take from an earlier example or from the reader's app.
import type { QueryClient } from "@tanstack/react-query";
import type * as tools from "../../src/async/index.js";
import type * as client from "../../src/index.js";

declare global {
  const command: typeof client.command;
  const createOutbox: typeof client.createOutbox;
  const bounded: typeof tools.bounded;
  const limit: typeof tools.limit;
  const retry: typeof tools.retry;
  const scope: typeof tools.scope;
  const shared: typeof tools.shared;

  const outbox: client.Outbox;
  const commands: client.OutboxOptions["commands"];
  const setLike: client.Definition<{ itemId: string; value: boolean }>;
  const addComment: client.Definition<{ orderId: string; text: string }>;
  const stuck: client.Command;
  const queryClient: QueryClient;

  type Item = { id: string; liked: boolean };
  type Row = { id: string };
  const currentUser: { id: string };
  const user: string;
  const url: string;
  const signal: AbortSignal;
  const photo: File;
  const files: File[];
  const pages: number;

  function getSession(options: {
    refresh: boolean;
    signal: AbortSignal;
  }): Promise<{ userId: string; token: string } | null>;
  function fetchItems(): Promise<Item[]>;
  function fetchUser(id: string, signal: AbortSignal): Promise<{ name: string }>;
  function fetchPage(page: number, signal: AbortSignal): Promise<Row[]>;
  function loadOrders(signal: AbortSignal): Promise<Row[]>;
  function loadTips(signal: AbortSignal): Promise<string[]>;
  function upload(file: File, signal: AbortSignal): Promise<void>;
  function save(row: Row): Promise<void>;
  function show(response: Response): void;
  function report(error: unknown): void;
  function showSpinner(): () => void;
}

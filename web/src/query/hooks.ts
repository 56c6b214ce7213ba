import {
  type DefaultError,
  type QueryKey,
  type UseQueryOptions,
  type UseQueryResult,
  useQuery,
} from "@tanstack/react-query";
import { useCallback, useMemo } from "react";
import { useCommands } from "../react.js";
import type { Overlays } from "./overlays.js";

/** `useQuery` with the pending commands laid over the data, before any `select` of yours. */
export function useOverlaidQuery<
  Fetched,
  Failure = DefaultError,
  Data = Fetched,
  Key extends QueryKey = QueryKey,
>(overlays: Overlays, options: UseQueryOptions<Fetched, Failure, Data, Key>): UseQueryResult<Data, Failure> {
  const commands = useCommands(overlays.outbox);
  const { queryKey, select } = options;
  const overlaid = useCallback(
    (fetched: Fetched) => {
      const data = overlays.apply(queryKey, fetched, commands);
      return select ? select(data) : (data as unknown as Data);
    },
    [overlays, queryKey, commands, select],
  );
  return useQuery({ ...options, select: overlaid });
}

/** Lays the pending commands over the data of any other hook, such as an infinite or a suspense query. */
export function useOverlay<Data>(overlays: Overlays, queryKey: QueryKey, data: Data): Data {
  const commands = useCommands(overlays.outbox);
  return useMemo(() => overlays.apply(queryKey, data, commands), [overlays, queryKey, data, commands]);
}

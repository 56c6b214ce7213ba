"use client";

export { useOverlaidQuery, useOverlay } from "./hooks.js";
export { type MutationDefaults, outboxMutation } from "./mutation.js";
export {
  createOverlays,
  type Overlay,
  type OverlayContext,
  type OverlayRule,
  type Overlays,
  overlay,
} from "./overlays.js";

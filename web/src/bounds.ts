// The bounds on sending that no option changes.

export const DAY = 86_400_000;
/** Unechoed 4xx answers, and rebases, after which a command waits for a person. */
export const MAX_STRIKES = 3;
export const MAX_REBASES = 5;
/** Bytes a millisecond: the slowest uplink on which a large body still beats its timeout. */
export const SLOW_UPLINK = 16;
/** Failures in a row after which the server counts as down, and gets one request at a time. */
export const OUTAGE = 8;

// The failures that the page tells apart. Their messages are shown to the user.

/** The image is at fault, so a retry cannot help. */
export class ImageError extends Error {}

/** The server or the network is unavailable. The request is repeated until it succeeds. */
export class OutageError extends Error {
  constructor(problem = "The server can't be reached.") {
    super(`${problem} Trying again…`);
  }
}

const MAX_RETRY_DELAY_MS = 4000;

/** Wait before a retry: exponential backoff from 0.5 s, for `failureCount` >= 1. */
export function waitBeforeRetry(failureCount) {
  const delay = Math.min(250 * 2 ** failureCount, MAX_RETRY_DELAY_MS);
  return new Promise((resolve) => setTimeout(resolve, delay));
}

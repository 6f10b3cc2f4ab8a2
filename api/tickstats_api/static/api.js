// The service's routes. Addresses are relative, so the page works behind a path prefix.

const TIMEOUT_MS = 4_000;

/** Stale answers are asked for because the page marks them as such. Lists repeat their name. */
export function address(route, parameters) {
  const query = new URLSearchParams({ allow_stale: true });
  for (const [name, values] of Object.entries(parameters)) {
    for (const value of [values].flat()) if (value) query.append(name, value);
  }
  return `${route}?${query}`;
}

/** The service could not be reached or refused. Anything else thrown is a bug of ours. */
export class Unavailable extends Error {}

async function request(url, isAnswer) {
  let response, body;
  try {
    response = await fetch(url, { cache: "no-store", signal: AbortSignal.timeout(TIMEOUT_MS) });
    body = await response.json();
  } catch {
    throw new Unavailable("The service does not answer.");
  }
  if (isAnswer(response, body)) return body;
  throw new Unavailable(body?.detail ?? `The service answered with status ${response.status}.`);
}

export const get = (route, parameters) =>
  request(address(route, parameters), (response) => response.ok);

/** A 503 is an answer here, unless it is a proxy's. */
export const readiness = () => request("readyz", (_, body) => body?.partitions);

/** For `.catch`, where the connection's state is already shown by other means. */
export function ignoreUnavailable(error) {
  if (!(error instanceof Unavailable)) throw error;
}

/** Runs a task again and again, one run at a time, and not while the tab is hidden. */
export async function repeat(task, pauseMs) {
  for (;;) {
    if (!document.hidden) await task().catch(ignoreUnavailable).catch(reportError);
    await new Promise((resolve) => setTimeout(resolve, pauseMs));
  }
}

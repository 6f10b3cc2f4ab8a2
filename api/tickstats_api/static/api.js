// The service's routes. Addresses are relative, so the page works behind a path prefix.

const TIMEOUT_MS = 4_000;

/** Stale answers are asked for because the page marks them as such. Lists repeat their name. */
export function address(route, parameters) {
  const query = new URLSearchParams();
  for (const [name, values] of Object.entries({ allow_stale: true, ...parameters })) {
    for (const value of [values].flat()) if (value) query.append(name, value);
  }
  return `${route}?${query}`;
}

/** The service could not be reached or refused. Anything else thrown is a bug of ours. */
export class Unavailable extends Error {}

/** The service is there, but has no answer to this question. */
export class Refused extends Unavailable {}

async function request(url, isAnswer) {
  let response, body;
  try {
    response = await fetch(url, { cache: "no-store", signal: AbortSignal.timeout(TIMEOUT_MS) });
    body = await response.json();
  } catch {
    throw new Unavailable("The service does not answer.");
  }
  if (isAnswer(response, body)) return { body, headers: response.headers };
  if (response.status === 422 && body?.detail) throw new Refused(body.detail.replace(/^\w+: /, ""));
  throw new Unavailable(body?.detail ?? `The service answered with status ${response.status}.`);
}

export async function get(route, parameters) {
  const { body, headers } = await request(address(route, parameters), (response) => response.ok);
  return {
    as_of: Number(headers.get("Tickstats-As-Of")),
    from: Number(headers.get("Tickstats-From")),
    complete: headers.get("Tickstats-Complete") === "true",
    ...body,
  };
}

/** Its `detail` and `loading` say why a window's answers are incomplete, as only a refusal does. */
export async function shortfall(parameters) {
  const url = address("statistics", { ...parameters, allow_stale: false });
  return (await request(url, ({ ok, status }) => ok || status === 503)).body;
}

/** A 503 is an answer here, unless it is a proxy's. */
export const readiness = async () => (await request("readyz", (_, body) => body?.partitions)).body;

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

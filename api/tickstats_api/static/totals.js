// Ticks over all instruments. Both questions take the service constant time.

import { get, ignoreUnavailable } from "./api.js";
import { byId, setText } from "./dom.js";
import * as format from "./format.js";
import { MINUTE_MS } from "./scope.js";
import { markStale } from "./status.js";

// Long enough to smooth over batching producers, short enough to show a feed stopping.
const RATE_SPAN_MS = 10_000;

let scope = null;
let isFinal = false;

export function followTotals(wanted) {
  if (wanted.key === scope?.key) return;
  scope = wanted;
  isFinal = false;
  for (const id of ["rate", "count"]) setText(byId(id), format.NOTHING);
  for (const id of ["rate-span", "count-span", "from"]) setText(byId(id), "");
  refreshTotals();
}

export async function refreshTotals() {
  const asked = scope;
  if (!asked || isFinal) return;
  const { parameters, lengthMs, retainMs, isPast, isSession, isByMinute } = asked;
  const spanMs = isPast ? MINUTE_MS : Math.min(RATE_SPAN_MS, lengthMs, retainMs);
  const answers = await Promise.all([
    get("statistics", { ...(isPast && parameters), window: `${spanMs}ms` }),
    get("statistics", parameters),
  ]).catch(ignoreUnavailable);
  if (asked !== scope) return;
  const isComplete = answers?.every(({ complete }) => complete);
  markStale(byId("totals"), !isComplete);
  if (!answers) return;
  const [recent, all] = answers;
  isFinal = isPast && isComplete;
  setText(byId("rate"), format.rate(recent.count / (spanMs / 1_000)));
  setText(byId("rate-span"), `over ${format.duration(spanMs)}`);
  setText(byId("count"), format.whole(all.count));
  setText(byId("count-span"), `in ${isSession ? "the session" : format.duration(lengthMs)}`);
  const rounded = isSession || isPast ? "" : " (rounded)";
  setText(byId("from"), isByMinute ? `from ${format.minute(all.from, all.as_of)}${rounded}` : "");
}

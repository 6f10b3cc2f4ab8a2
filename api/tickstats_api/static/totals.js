// Ticks over all instruments. Both questions take the service constant time.

import { get } from "./api.js";
import { byId, setText } from "./dom.js";
import * as format from "./format.js";

// Long enough to smooth over batching producers, short enough to show a feed stopping.
const RATE_SPAN_MS = 10_000;

export async function refreshTotals(windowMs) {
  const spanMs = Math.min(RATE_SPAN_MS, windowMs);
  const [recent, all] = await Promise.all(
    [spanMs, windowMs].map((ms) => get("statistics", { window: `${ms}ms` })),
  );
  setText(byId("rate"), format.rate(recent.count / (spanMs / 1_000)));
  setText(byId("rate-span"), `over ${format.duration(spanMs)}`);
  setText(byId("count"), format.whole(all.count));
  setText(byId("count-span"), `in ${format.duration(windowMs)}`);
}

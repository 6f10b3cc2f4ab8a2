// Whether the numbers can be trusted. The page says "live" only while readiness and the newest
// snapshot both say so.

import { byId, html, setText } from "./dom.js";
import * as format from "./format.js";

const STATES = {
  connecting: { label: "Connecting" },
  paused: { label: "Paused" },
  live: { label: "Live" },
  replaying: { label: "Replaying", meaning: "Rebuilding the window: these numbers are partial." },
  stale: { label: "Stale", meaning: "These numbers may be missing ticks." },
  disconnected: { label: "Disconnected", meaning: "These numbers are frozen." },
};

/** `readiness` and `snapshot` are the newest answers; `failure` is why there are no newer ones. */
function judge({ readiness, snapshot, failure }) {
  if (document.hidden) return { state: "paused" };
  if (failure) {
    const since = snapshot ? ` The last snapshot is from ${format.time(snapshot.as_of)}.` : "";
    return { state: "disconnected", reason: `${failure.replace(/\.?$/, ".")}${since} Retrying…` };
  }
  if (readiness && !readiness.ready) return readiness;
  if (!readiness || !snapshot) return { state: "connecting" };
  return { state: snapshot.complete ? "live" : "stale" };
}

function showWarnings(warnings) {
  const list = byId("warnings");
  if (list.textContent === warnings.join("")) return;
  list.replaceChildren(...warnings.map((warning) => html("li", {}, warning)));
}

export function showStatus(known) {
  const { state, reason } = judge(known);
  const { label, meaning } = STATES[state];
  const { readiness, snapshot, failure } = known;
  document.body.dataset.state = state;
  document.title = state === "live" ? "tickstats" : `${label} · tickstats`;
  setText(byId("state"), label);
  byId("banner").hidden = !meaning;
  setText(byId("meaning"), meaning ?? "");
  setText(byId("reason"), (reason ?? "").replace(/^[a-z]/, (first) => first.toUpperCase()));
  setText(byId("as-of"), snapshot ? `as of ${format.zonedTime(snapshot.as_of)}` : "");
  setText(byId("lag"), format.duration(failure ? null : readiness?.lag_ms));
  if (!readiness) return;
  showWarnings(readiness.warnings);
  const { topics, partitions } = readiness;
  const plural = (noun, items) => (items.length === 1 ? noun : `${noun}s`);
  const spread = `${partitions.length} ${plural("partition", partitions)}`;
  setText(byId("topics-label"), `${plural("Topic", topics)} · ${spread}`);
  setText(byId("topics"), topics.join(", "));
}

// Whether the numbers can be trusted. The page says "live" only while readiness and the newest
// snapshot both say so.

import { Refused } from "./api.js";
import { byId, html, setText } from "./dom.js";
import * as format from "./format.js";

const STATES = {
  connecting: { label: "Connecting" },
  paused: { label: "Paused" },
  live: { label: "Live" },
  past: { label: "Past" },
  loading: { label: "Loading", meaning: "The history is loading: these numbers are partial." },
  behind: { label: "Behind", meaning: "Much of this window has not arrived yet." },
  refused: { label: "No answer", meaning: "The service cannot answer for this time." },
  replaying: { label: "Replaying", meaning: "Rebuilding the window: these numbers are partial." },
  stale: { label: "Stale", meaning: "These numbers may be missing ticks." },
  disconnected: { label: "Disconnected", meaning: "These numbers are frozen." },
};

/** `readiness` and `snapshot` are the newest answers; `failure` is why there are no newer ones. */
function judge({ readiness, snapshot, isOutdated, failure, whyIncomplete, isLoading }) {
  if (document.hidden) return { state: "paused" };
  if (failure instanceof Refused) return { state: "refused", reason: `${failure.message}.` };
  if (failure) {
    const since = snapshot ? ` The last snapshot is from ${format.time(snapshot.as_of)}.` : "";
    const reason = `${failure.message.replace(/\.?$/, ".")}${since} Retrying…`;
    return { state: "disconnected", reason };
  }
  if (!isOutdated && snapshot?.scope.isPast && snapshot.complete) return { state: "past" };
  if (readiness && !readiness.ready) return readiness;
  if (!readiness || !snapshot || isOutdated) return { state: "connecting" };
  if (!snapshot.complete && isLoading) return { state: "loading" };
  if (!snapshot.complete) return { state: "stale", reason: whyIncomplete };
  if (snapshot.lag_ms > snapshot.scope.lengthMs / 2) {
    const [lag, length] = [snapshot.lag_ms, snapshot.scope.lengthMs].map(format.duration);
    const reason = `The lag is ${lag} and the window ${length}. Choose a longer one.`;
    return { state: "behind", reason };
  }
  return { state: "live" };
}

/** For a part of the page that has requests of its own, which may fail alone. */
export function markStale(part, isStale) {
  part.classList.toggle("stale", isStale);
}

/** The Kafka client writes for its log. The banner keeps its exact words under Details. */
const withoutJargon = (reason) =>
  reason
    .replace(/(Kafka is not answering):.*/s, "$1.")
    .replace(/\S+:\d+\/(bootstrap|\d+): /g, "")
    .replace(/ \(after \d+ms in state .*\)/, "");

/** The service puts commands between backticks. */
const withCode = (text) =>
  text.split(/`([^`]+)`/).map((part, at) => (at % 2 ? html("code", {}, part) : part));

function showReason(reason) {
  if (byId("exact").textContent === reason) return;
  const plain = withoutJargon(reason);
  setText(byId("exact"), reason);
  byId("exact").parentElement.hidden = plain === reason;
  const sentence = plain.replace(/^[a-z]/, (first) => first.toUpperCase());
  byId("reason").replaceChildren(...withCode(sentence));
}

function showWarnings(warnings) {
  const list = byId("warnings");
  if (list.dataset.shown === warnings.join("")) return;
  list.dataset.shown = warnings.join("");
  list.replaceChildren(...warnings.map((warning) => html("li", {}, ...withCode(warning))));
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
  showReason(reason ?? "");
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

// Snapshots of one listing: from the stream, or by asking while the stream does not work (too many
// subscribers, or a proxy that holds events back) or other tabs have the browser's streams.

import { Unavailable, address, get } from "./api.js";

// Well above what a ranking takes: giving up on one early would only ask for another.
const PATIENCE_MS = 5_000;

// A browser's tabs share six connections to a server, and a stream holds one for good. So tabs
// announce their streams, and give way to those that were opened first.
const MAX_STREAMS = 2;
const tabs = new BroadcastChannel("tickstats.streams");
const rank = Date.now() + Math.random();
const claimedUntil = new Map();
tabs.onmessage = ({ data }) => claimedUntil.set(data.rank, performance.now() + data.forMs);

function claimStream(forMs) {
  for (const [other, until] of claimedUntil) {
    if (other > rank || until < performance.now()) claimedUntil.delete(other);
  }
  if (claimedUntil.size >= MAX_STREAMS) return false;
  tabs.postMessage({ rank, forMs });
  return true;
}

export class Feed {
  #onSnapshot;
  #onFailure;
  #key = null;
  #stop = () => {};

  constructor({ onSnapshot, onFailure }) {
    this.#onSnapshot = onSnapshot;
    this.#onFailure = onFailure;
  }

  follow(parameters, intervalMs) {
    const url = address("stream", { ...parameters, interval: `${intervalMs}ms` });
    if (url === this.#key) return;
    this.close();
    this.#key = url;

    let source, timer;
    let stopped = false;
    const after = (ms, action) => {
      clearTimeout(timer);
      timer = setTimeout(action, ms);
    };
    const listen = () => {
      // The past stands still, so one complete answer is enough.
      if (parameters.as_of || !claimStream(PATIENCE_MS)) return ask();
      source = new EventSource(url);
      source.onerror = ask;
      source.onmessage = ({ data }) => {
        after(claimStream(intervalMs + PATIENCE_MS) ? intervalMs + PATIENCE_MS : 0, ask);
        this.#onSnapshot(JSON.parse(data));
      };
      after(PATIENCE_MS, ask);
    };
    const ask = async () => {
      clearTimeout(timer);
      source?.close();
      const answer = await get("instruments", parameters).catch((error) => error);
      if (stopped) return;
      if (!(parameters.as_of && answer.complete)) after(intervalMs, listen);
      if (answer instanceof Unavailable) this.#onFailure(answer);
      else this.#onSnapshot(answer);
    };
    this.#stop = () => {
      stopped = true;
      clearTimeout(timer);
      source?.close();
    };
    listen();
  }

  close() {
    this.#stop();
    this.#key = null;
  }
}

// Snapshots of one listing: from the stream, or by asking while the stream does not work (too many
// subscribers, or a proxy that holds events back).

import { Unavailable, address, get } from "./api.js";

// Well above what a ranking takes: giving up on one early would only ask for another.
const PATIENCE_MS = 5_000;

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
      source = new EventSource(url);
      source.onerror = ask;
      source.onmessage = ({ data }) => {
        after(intervalMs + PATIENCE_MS, ask);
        this.#onSnapshot(JSON.parse(data));
      };
      after(PATIENCE_MS, ask);
    };
    const ask = async () => {
      clearTimeout(timer);
      source.close();
      const answer = await get("instruments", parameters).catch((error) => error);
      if (stopped) return;
      after(intervalMs, listen);
      if (answer instanceof Unavailable) this.#onFailure(answer.message);
      else this.#onSnapshot(answer);
    };
    this.#stop = () => {
      stopped = true;
      clearTimeout(timer);
      source.close();
    };
    listen();
  }

  close() {
    this.#stop();
    this.#key = null;
  }
}

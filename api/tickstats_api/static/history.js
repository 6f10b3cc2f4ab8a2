// What the service holds beyond the chosen window: whether it is loading, and whether it is empty.

import { get, shortfall } from "./api.js";
import { byId, setText } from "./dom.js";
import { whole } from "./format.js";
import { MINUTE_MS, reachOf } from "./scope.js";

export class History {
  isLoading = false;
  isEmpty = false; // Once the page has known of a tick, a quiet market is not an empty service.
  #hasHadTicks = false;
  #fromMs = null;

  noteTicks() {
    this.#hasHadTicks = true;
    this.isEmpty = false;
  }

  async refresh(readiness) {
    const reachMs = reachOf(readiness);
    const resolution = reachMs > readiness.retain_ms && reachMs >= MINUTE_MS && "1m";
    const everything = { window: `${reachMs}ms`, resolution };
    // The start of a loaded history moves with the clock. It jumps when loading starts or ends.
    const hasJumped = Math.abs(readiness.history_from - this.#fromMs) > MINUTE_MS / 2;
    if (readiness.ready && (hasJumped || this.isLoading)) this.#show(await shortfall(everything));
    this.#fromMs = readiness.ready ? readiness.history_from : null;
    if (this.#hasHadTicks) return;
    if ((await get("statistics", everything)).count) this.noteTicks();
    this.isEmpty = !this.#hasHadTicks && !this.isLoading;
  }

  #show(problem) {
    this.isLoading = Boolean(problem?.loading);
    byId("loading").hidden = !this.isLoading;
    if (!this.isLoading) return;
    const { records_read: read, records_left: left } = problem.loading;
    const percent = left === null ? 0 : Math.floor((100 * read) / Math.max(read + left, 1));
    const text =
      left === null
        ? `${whole(read)} records so far`
        : `${percent}% done, ${whole(left)} records to go`;
    byId("progress").value = percent;
    setText(byId("progress-text"), text);
  }
}

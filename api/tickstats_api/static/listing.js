// Turns the view into one page of instruments. The service searches, sorts and pages, so the
// browser's work is the same for a hundred instruments and for a hundred thousand.

import { get, ignoreUnavailable } from "./api.js";
import { Feed } from "./feed.js";
import { watched } from "./preferences.js";

export const PAGE_ROWS = 20;
// A ranking's cost grows with instruments times minutes of window, so large ones come less often.
const LARGE_MARKET = 10_000;
const INTERVAL_MS = { small: 1_000, large: 5_000 };

export const windowOf = (view) => view.window_ms && `${view.window_ms}ms`;

/** The service's prefixes are case-sensitive, and people type in lower case. */
function spellings(search) {
  const lower = search.toLowerCase();
  const capitalised = lower.replace(/^./u, (first) => first.toUpperCase());
  return [...new Set([search, search.toUpperCase(), lower, capitalised])];
}

function inOrder(rows, sort) {
  const [field, sign] = sort.startsWith("-") ? [sort.slice(1), -1] : [sort, 1];
  return rows.toSorted(
    ({ [field]: a }, { [field]: b }) => (a === null) - (b === null) || sign * ((a > b) - (a < b)),
  );
}

export class Listing {
  #feed;
  #onPage;
  #view = null;
  #prefix = "";
  #isLarge = false;

  constructor({ onPage, onFailure }) {
    this.#onPage = onPage;
    this.#feed = new Feed({ onSnapshot: (snapshot) => this.#receive(snapshot), onFailure });
  }

  follow(view) {
    if (view.search !== this.#view?.search) this.#prefix = view.search;
    // Another list may have the same address, and should not wait for the next event.
    const choices = ["search", "sort", "offset", "watchlist"];
    if (choices.some((choice) => view[choice] !== this.#view?.[choice])) this.#feed.close();
    this.#view = view;
    this.#subscribe();
  }

  close() {
    this.#view = null;
    this.#feed.close();
  }

  #subscribe() {
    const view = this.#view;
    const window = windowOf(view);
    if (view.watchlist && watched.size) {
      this.#feed.follow({ window, instrument: [...watched] }, INTERVAL_MS.small);
      return;
    }
    const { sort, offset } = view;
    const intervalMs = this.#isLarge ? INTERVAL_MS.large : INTERVAL_MS.small;
    this.#feed.follow({ window, prefix: this.#prefix, sort, offset, limit: PAGE_ROWS }, intervalMs);
  }

  async #receive(snapshot) {
    const view = this.#view;
    if (view.watchlist) {
      const rows = watched.size ? inOrder(snapshot.instruments, view.sort) : [];
      const instruments = rows.slice(view.offset, view.offset + PAGE_ROWS);
      this.#onPage({ ...snapshot, instruments, total: rows.length });
      return;
    }
    if (snapshot.total === 0 && view.search) {
      const prefix = await this.#otherSpelling(view).catch(ignoreUnavailable);
      if (view !== this.#view) return;
      if (prefix) {
        this.#prefix = prefix;
        this.#subscribe();
        return;
      }
    }
    const size = snapshot.total * Math.max(1, snapshot.window_ms / 60_000);
    // Two thresholds, so that a market near one of them does not reconnect every second.
    this.#isLarge = size > (this.#isLarge ? LARGE_MARKET / 2 : LARGE_MARKET);
    this.#subscribe();
    this.#onPage(snapshot);
  }

  async #otherSpelling(view) {
    for (const prefix of spellings(view.search).filter((other) => other !== this.#prefix)) {
      const { total } = await get("instruments", { prefix, window: windowOf(view), limit: 1 });
      if (total) return prefix;
    }
    return null;
  }
}

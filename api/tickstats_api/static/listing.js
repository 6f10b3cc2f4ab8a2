// Turns the view into one page of instruments. The service searches, sorts and pages, so the
// browser's work is the same for a hundred instruments and for a hundred thousand.

import { Feed } from "./feed.js";
import { watched } from "./preferences.js";
import { inScope, withChangeIn } from "./scope.js";

export const PAGE_ROWS = 20;
// A ranking's cost grows with instruments times minutes of window, so large ones come less often.
const LARGE_MARKET = 10_000;
const INTERVAL_MS = { small: 1_000, large: 5_000 };

const MOVERS = { up: "change_pct>0", down: "change_pct<0" };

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
  #scope = null;
  #list = null;
  #isLarge = false;

  constructor({ onPage, onFailure }) {
    this.#onPage = onPage;
    this.#feed = new Feed({ onSnapshot: (snapshot) => this.#receive(snapshot), onFailure });
  }

  follow(view, scope) {
    // Another list may have the same address, and should not wait for the next event.
    const choices = ["search", "sort", "offset", "watchlist", "movers", "liquidity"];
    const list = JSON.stringify([scope.key, ...choices.map((choice) => view[choice])]);
    if (list !== this.#list) this.#feed.close();
    this.#list = list;
    this.#view = view;
    this.#scope = scope;
    this.#subscribe();
  }

  close() {
    this.#view = null;
    this.#feed.close();
  }

  #subscribe() {
    const view = this.#view;
    const scope = this.#scope;
    if (view.watchlist && watched.size) {
      this.#feed.follow({ ...scope.parameters, instrument: [...watched] }, INTERVAL_MS.small);
      return;
    }
    const { search, offset } = view;
    const sort = inScope(scope, view.sort);
    const where = [inScope(scope, MOVERS[view.movers] ?? ""), view.liquidity];
    const intervalMs = this.#isLarge ? INTERVAL_MS.large : INTERVAL_MS.small;
    const page = { search, where, sort, offset, limit: PAGE_ROWS };
    this.#feed.follow({ ...scope.parameters, ...page }, intervalMs);
  }

  #receive(answer) {
    const view = this.#view;
    const scope = this.#scope;
    const shown = answer.instruments.map((row) => withChangeIn(scope, row));
    const snapshot = { ...answer, instruments: shown, scope, list: this.#list };
    if (view.watchlist) {
      const rows = watched.size ? inOrder(snapshot.instruments, view.sort) : [];
      const instruments = rows.slice(view.offset, view.offset + PAGE_ROWS);
      this.#onPage({ ...snapshot, instruments, total: rows.length });
      return;
    }
    // The history is held in so few parts that it adds little.
    const retainedMs = Math.min(snapshot.window_ms, scope.retainMs);
    const size = snapshot.total * Math.max(1, retainedMs / 60_000);
    // Two thresholds, so that a market near one of them does not reconnect every second.
    this.#isLarge = size > (this.#isLarge ? LARGE_MARKET / 2 : LARGE_MARKET);
    if (!scope.isPast) this.#subscribe();
    this.#onPage(snapshot);
  }
}

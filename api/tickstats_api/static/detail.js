// The selected instrument: its quote, chart and figures.

import { get, ignoreUnavailable } from "./api.js";
import { Chart } from "./chart.js";
import { byId, html, setText } from "./dom.js";
import * as format from "./format.js";
import { MAX_WATCHED, watched } from "./preferences.js";

// A little over the table's second, so that its snapshots set the pace whenever they can.
const REFRESH_MS = 1_250;

const priceOf = (field, extraDecimals = 0) => (quote, decimals) =>
  format.price(quote[field], decimals + extraDecimals);

const FIGURES = {
  Open: priceOf("open"),
  High: priceOf("max"),
  Low: priceOf("min"),
  VWAP: priceOf("vwap", 1),
  Average: priceOf("avg", 1),
  "Std deviation": priceOf("stddev", 1),
  Volume: (quote) => format.volume(quote.volume),
  Ticks: (quote) => format.whole(quote.count),
  "Last tick": (quote) => format.exactTime(quote.last_timestamp),
};

export class Detail {
  #chart = new Chart();
  #values = new Map();
  #query = null; // replaced with each choice, which marks answers to the old one as obsolete
  #loading = null;
  #decimals = 0;
  #timer;

  constructor() {
    for (const [name, text] of Object.entries(FIGURES)) {
      const value = html("dd");
      this.#values.set(value, text);
      byId("figures").append(html("div", { "data-figure": name }, html("dt", {}, name), value));
    }
  }

  select(instrument, window) {
    const watch = byId("watch");
    watch.ariaPressed = watched.has(instrument);
    watch.disabled = !watched.has(instrument) && watched.size >= MAX_WATCHED;
    watch.title = watch.disabled ? `The watchlist is full at ${MAX_WATCHED} instruments` : "";
    if (instrument === this.#query?.instrument && window === this.#query.window) return;
    byId("detail").hidden = !instrument;
    setText(byId("name"), instrument);
    this.#query = instrument ? { instrument, window } : null;
    this.#decimals = 0;
    this.#showQuote({});
    this.#chart.show(null);
    this.#refresh();
  }

  /** Taking the quote from the table's snapshot keeps the two in agreement. */
  offer({ instruments, as_of, window_ms }) {
    const row = instruments.find(({ instrument }) => instrument === this.#query?.instrument);
    if (row) this.#refresh({ ...row, as_of, window_ms });
  }

  async #refresh(knownQuote) {
    const query = this.#query;
    if (!query || this.#loading === query) return;
    clearTimeout(this.#timer);
    this.#loading = query;
    try {
      if (!document.hidden) await this.#load(query, knownQuote).catch(ignoreUnavailable);
    } finally {
      if (query === this.#query) {
        this.#loading = null;
        this.#timer = setTimeout(() => this.#refresh(), REFRESH_MS);
      }
    }
  }

  async #load(query, knownQuote) {
    const asQuote = ({ instruments: [row], as_of, window_ms }) => ({ ...row, as_of, window_ms });
    const [quote, { bars }] = await Promise.all([
      knownQuote ?? get("instruments", query).then(asQuote),
      get("bars", query),
    ]);
    if (query !== this.#query) return;
    this.#decimals = Math.max(this.#decimals, format.decimalsOf(quote));
    this.#showQuote(quote);
    this.#chart.show({ bars, quote, decimals: this.#decimals });
  }

  #showQuote(quote) {
    const decimals = this.#decimals;
    const moves = [format.change(quote.change, decimals)];
    if (quote.change_pct !== null) moves.push(`(${format.percent(quote.change_pct)})`);
    setText(byId("last"), format.price(quote.last, decimals));
    setText(byId("change"), quote.count ? moves.join(" ") : "");
    byId("change").className = format.direction(quote.change);
    for (const [value, text] of this.#values) setText(value, text(quote, decimals));
  }
}

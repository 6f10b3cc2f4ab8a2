// The selected instrument: its quote, chart and figures.

import { get, ignoreUnavailable } from "./api.js";
import { candleLengths, totalOf } from "./candles.js";
import { Chart } from "./chart.js";
import { byId, html, setText } from "./dom.js";
import * as format from "./format.js";
import { MAX_WATCHED, watched } from "./preferences.js";
import { markStale } from "./status.js";

// A little over the table's second, so that its snapshots set the pace whenever they can.
const REFRESH_MS = 1_250;

const priceOf = (field, extraDecimals = 0) => (quote, decimals) =>
  format.price(quote[field], decimals + extraDecimals);

const FIGURES = {
  Open: priceOf("open"),
  High: priceOf("max"),
  Low: priceOf("min"),
  Previous: priceOf("previous"),
  VWAP: priceOf("vwap", 1),
  Average: priceOf("avg", 1),
  "Std deviation": priceOf("stddev", 1),
  Ticks: (quote) => format.whole(quote.count),
  Volume: (quote) => format.volume(quote.volume),
  "Buy volume": (quote) => format.volume(quote.buy_volume),
  "Sell volume": (quote) => format.volume(quote.sell_volume),
  "Last tick": (quote) => format.exactTime(quote.last_timestamp),
};

/** Two answers are of two instants, so whatever the candles show is taken from the candles. */
function quoteOf({ bars, as_of, from }, { previous, avg, stddev, last_timestamp }, scope) {
  const quote = { ...totalOf(bars), as_of, from, previous };
  if (!quote.count) return quote;
  const base = scope.isSession ? previous : quote.open;
  const change = base === null ? null : quote.last - base;
  const change_pct = base > 0 ? (change / base) * 100 : null;
  return { ...quote, avg, stddev, last_timestamp, change, change_pct };
}

export class Detail {
  #chart = new Chart({ onZoom: () => this.#refreshIfOtherCandles() });
  #values = new Map();
  #query = null; // replaced with each choice, which marks answers to the old one as obsolete
  #loading = null;
  #decimals = 0;
  #timer;
  #chosenCandleMs = 0;

  constructor() {
    for (const [name, text] of Object.entries(FIGURES)) {
      const value = html("dd");
      this.#values.set(value, text);
      byId("figures").append(html("div", { "data-figure": name }, html("dt", {}, name), value));
    }
  }

  select(instrument, scope, candleMs) {
    const watch = byId("watch");
    watch.classList.toggle("watching", watched.has(instrument));
    setText(watch, watched.has(instrument) ? "Unwatch" : "Watch");
    watch.disabled = !watched.has(instrument) && watched.size >= MAX_WATCHED;
    watch.title = watch.disabled ? `The watchlist is full at ${MAX_WATCHED} instruments` : "";
    this.#chosenCandleMs = candleMs;
    if (instrument === this.#query?.instrument && scope.key === this.#query.scope.key) {
      this.#refreshIfOtherCandles();
      return;
    }
    byId("detail").hidden = !instrument;
    setText(byId("name"), instrument);
    this.#query = instrument ? { instrument, scope } : null;
    this.#decimals = 0;
    this.#showQuote({});
    this.#chart.clear();
    markStale(byId("detail"), false);
    this.#refresh();
  }

  /** Asking as the table's snapshot arrives keeps the two within milliseconds of each other. */
  keepUp() {
    if (!this.#query?.scope.isPast) this.#refresh();
  }

  #candleMs({ scope, windowMs }) {
    const lengths = candleLengths(scope);
    const isChosen = lengths.includes(this.#chosenCandleMs);
    return isChosen ? this.#chosenCandleMs : this.#chart.fittingLength(windowMs, lengths);
  }

  #refreshIfOtherCandles() {
    const query = this.#query;
    if (query?.candleMs && query.candleMs !== this.#candleMs(query)) this.#refresh();
  }

  async #refresh() {
    const query = this.#query;
    if (!query || this.#loading === query) return;
    clearTimeout(this.#timer);
    this.#loading = query;
    let isComplete = false;
    try {
      if (!document.hidden) isComplete = await this.#load(query).catch(ignoreUnavailable);
    } finally {
      if (query === this.#query) {
        this.#loading = null;
        markStale(byId("detail"), !isComplete);
        const isFinal = query.scope.isPast && isComplete;
        if (!isFinal) this.#timer = setTimeout(() => this.#refresh(), REFRESH_MS);
        if (isComplete) this.#refreshIfOtherCandles();
      }
    }
  }

  async #load(query) {
    const parameters = { ...query.scope.parameters, instrument: query.instrument };
    const asked = get("instruments", parameters);
    // Only the service knows how long the session has run.
    query.windowMs ??= query.scope.isSession ? (await asked).window_ms : query.scope.lengthMs;
    const candleMs = this.#candleMs(query);
    const [figures, answer] = await Promise.all([
      asked,
      get("bars", { ...parameters, interval: `${candleMs}ms` }),
    ]);
    if (query !== this.#query) return false;
    Object.assign(query, { candleMs, windowMs: figures.window_ms });
    const quote = quoteOf(answer, figures.instruments[0], query.scope);
    this.#decimals = format.decimalsOf(quote, this.#decimals);
    this.#showQuote(quote);
    this.#chart.show({ bars: answer.bars, quote, decimals: this.#decimals, candleMs });
    return figures.complete && answer.complete;
  }

  #showQuote(quote) {
    const decimals = this.#decimals;
    const moves = [format.change(quote.change, decimals)];
    if (quote.change_pct !== null) moves.push(`(${format.percent(quote.change_pct)})`);
    setText(byId("last"), format.price(quote.last, decimals));
    setText(byId("change"), quote.change == null ? "" : moves.join(" "));
    const inSession = quote.change === null ? "no previous close" : "on the previous close";
    setText(byId("basis"), quote.count && this.#query.scope.isSession ? inSession : "");
    setText(byId("instant"), quote.as_of ? `as of ${format.time(quote.as_of)}` : "");
    byId("change").className = format.direction(quote.change);
    for (const [value, text] of this.#values) setText(value, text(quote, decimals));
  }
}

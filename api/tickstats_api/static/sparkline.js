// A row's price line. Its past is fetched once; after that the snapshots extend it at no cost.

import { get, ignoreUnavailable } from "./api.js";
import { candleLengths, roundLengthMs } from "./candles.js";
import { svg } from "./dom.js";
import { direction } from "./format.js";

const WIDTH = 96;
const HEIGHT = 22;
const MARGIN = 2;
// Snapshots further apart than this have left a hole in the line, which is then fetched again.
const MAX_GAP_MS = 8_000;

// One fetch at a time, so that a page of new rows neither floods the service nor delays the chart.
const waiting = new Set();

async function fetchInTurn(sparkline) {
  const isIdle = waiting.size === 0;
  waiting.add(sparkline);
  if (!isIdle) return;
  for (const next of waiting) {
    if (next.element.isConnected) await next.fetchPast().catch(ignoreUnavailable);
    waiting.delete(next);
  }
}

export class Sparkline {
  #line = svg("polyline");
  #baseline = svg("line", { x1: 0, x2: WIDTH });
  #points = []; // [timestamp, price], ascending
  #hasPast = false;
  #row;
  #snapshot;
  element = svg(
    "svg",
    { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", "aria-hidden": true },
    this.#baseline,
    this.#line,
  );

  update(row, snapshot) {
    const before = this.#snapshot;
    if (snapshot.scope.key !== before?.scope.key) this.#points = [];
    const continues =
      snapshot.scope.key === before?.scope.key &&
      snapshot.complete === before.complete &&
      Math.abs(snapshot.as_of - before.as_of) < MAX_GAP_MS;
    if (!continues) this.#hasPast = false;
    this.#row = row;
    this.#snapshot = snapshot;
    // The row's own open and last are the ends, so the line always agrees with its change.
    this.#points = row.count ? this.#between(this.#points) : [];
    this.#draw();
    // A row joins the table only after its first update.
    if (!this.#hasPast && row.count) queueMicrotask(() => fetchInTurn(this));
  }

  async fetchPast() {
    const { scope, window_ms } = this.#snapshot;
    const barMs = roundLengthMs(window_ms, WIDTH, candleLengths(scope));
    const asked = { ...scope.parameters, instrument: this.#row.instrument, interval: `${barMs}ms` };
    const { bars } = await get("bars", asked);
    if (scope.key !== this.#snapshot.scope.key) return this.fetchPast();
    this.#hasPast = true;
    if (!this.#row.count) return;
    this.#points = this.#between(bars.map((bar) => [bar.timestamp + barMs - 1, bar.close]));
    this.#draw();
  }

  #between(points) {
    const { first_timestamp: first, last_timestamp: last, open, last: close } = this.#row;
    return [[first, open], ...points.filter(([at]) => first < at && at < last), [last, close]];
  }

  #draw() {
    const base = (this.#snapshot.scope.isSession ? this.#row.previous : null) ?? this.#row.open;
    const prices = [base, ...this.#points.map(([, price]) => price)];
    const [low, high] = [Math.min(...prices), Math.max(...prices)];
    const { as_of, window_ms } = this.#snapshot;
    const x = (at) => Math.min(WIDTH, WIDTH * (1 - (as_of - at) / (window_ms || 1))).toFixed(1);
    const share = (price) => (high > low ? (high - price) / (high - low) : 0.5);
    const y = (price) => (MARGIN + share(price) * (HEIGHT - 2 * MARGIN)).toFixed(1);
    // More points than pixels would blur the line. The ends always stay.
    const slot = (index) => Math.floor((this.#points[index]?.[0] * WIDTH) / window_ms);
    const isCrowded = this.#points.length > WIDTH;
    this.#points = this.#points.filter(
      (_, index) => !isCrowded || index === 0 || slot(index) !== slot(index + 1),
    );
    const points = this.#points.map(([at, price]) => `${x(at)},${y(price)}`);
    this.#line.setAttribute("points", points.join(" "));
    for (const end of ["y1", "y2"]) this.#baseline.setAttribute(end, y(base));
    this.element.setAttribute("class", `sparkline ${direction(this.#row.change)}`);
  }
}

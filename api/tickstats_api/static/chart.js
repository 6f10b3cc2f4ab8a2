// The candle chart: prices above, volume below, the price axis to the right.

import { floorTo, mergeBars, priceAxis, roundLengthMs } from "./candles.js";
import { byId, html, svg } from "./dom.js";
import * as format from "./format.js";

const TIME_AXIS_PX = 22;
const CHARACTER_PX = 6.8;
const MIN_CANDLE_PX = 4.5;
const MAX_BODY_PX = 22;
const VOLUME_SHARE = 0.16;

const rect = (kind, x, y, width, height) => svg("rect", { class: kind, x, y, width, height });
const line = (kind, x1, y1, x2, y2) => svg("line", { class: kind, x1, y1, x2, y2 });
const label = (kind, x, y, text) => svg("text", { class: kind, x, y }, text);
const crisp = (position) => Math.floor(position) + 0.5;

/** Where everything goes in a chart of this size. */
function layOut({ bars, quote, decimals }, { width, height }) {
  const bottom = height - TIME_AXIS_PX;
  const priceHeight = bottom * (1 - VOLUME_SHARE) - 8;
  const prices = [quote.min, quote.max, ...bars.flatMap((bar) => [bar.low, bar.high])];
  const axis = priceAxis(prices, decimals, Math.min(Math.max(3, priceHeight / 26), 12));
  const labels = [axis.low, axis.high, quote.last].map((price) => format.price(price, decimals));
  const widest = Math.max(...labels.map((text) => text.length));
  const right = Math.floor(width - widest * CHARACTER_PX - 14);
  const candleMs = roundLengthMs(quote.window_ms, right / MIN_CANDLE_PX);
  const candles = mergeBars(bars, candleMs);
  // A tick may be a little ahead of the service's clock.
  const endMs = floorTo(Math.max(quote.as_of, bars.at(-1).timestamp), candleMs) + candleMs;
  const startMs = Math.min(floorTo(quote.as_of - quote.window_ms, candleMs), candles[0].timestamp);
  const x = (ms) => ((ms - startMs) / (endMs - startMs)) * (right - 4);
  return {
    ...{ width, right, bottom, candles, candleMs, startMs, endMs, x, marks: axis.marks },
    middle: (candle) => crisp(x(candle.timestamp + candleMs / 2)),
    y: (price) => crisp(((axis.high - price) / (axis.high - axis.low)) * priceHeight),
  };
}

function* drawAxes({ right, bottom, startMs, endMs, marks, x, y }, { quote, decimals }) {
  for (const mark of marks) {
    yield line("grid", 0, y(mark), right, y(mark));
    if (y(mark) > 6 && Math.abs(y(mark) - y(quote.last)) > 15) {
      yield label("price", right + 7, y(mark), format.price(mark, decimals));
    }
  }
  const stepMs = roundLengthMs(endMs - startMs, right / 70);
  for (let ms = floorTo(startMs, stepMs) + stepMs; ms < endMs; ms += stepMs) {
    yield line("grid", crisp(x(ms)), 0, crisp(x(ms)), bottom);
    if (x(ms) > 26) yield label("time", x(ms), bottom + 13, format.time(ms));
  }
  yield line("axis", 0, crisp(bottom), right, crisp(bottom));
}

function* drawCandles({ candles, candleMs, startMs, bottom, middle, x, y }) {
  // An odd width lets the wick sit in the middle on whole pixels.
  const body = 2 * Math.floor(Math.min(x(startMs + candleMs) * 0.72, MAX_BODY_PX) / 2) + 1;
  // An index has no volume; its ticks show the activity instead.
  const activity = candles.some((candle) => candle.volume) ? "volume" : "count";
  const busiest = Math.max(...candles.map((candle) => candle[activity]));
  for (const candle of candles) {
    const centre = middle(candle);
    const [top, base] = [y(candle.open), y(candle.close)].sort((a, b) => a - b);
    const column = (candle[activity] / busiest) * bottom * VOLUME_SHARE;
    yield svg(
      "g",
      { class: `candle ${format.direction(candle.close - candle.open)}` },
      rect("activity", centre - body / 2, bottom - column, body, column),
      line("wick", centre, y(candle.high), centre, y(candle.low)),
      rect("body", centre - body / 2, top - 0.5, body, base - top + 1),
    );
  }
}

function* drawLevels({ width, right, y }, { quote, decimals }) {
  if (quote.vwap !== null) yield line("vwap", 0, y(quote.vwap), right, y(quote.vwap));
  const level = y(quote.last);
  yield svg(
    "g",
    { class: `last ${format.direction(quote.change)}` },
    line("level", 0, level, right, level),
    rect("tag", right + 1, level - 9, width - right - 1, 18),
    label("price", right + 7, level, format.price(quote.last, decimals)),
  );
}

function describe(candle, candleMs, decimals) {
  const parts = [
    [format.duration(candleMs), format.time(candle.timestamp)],
    ...["open", "high", "low", "close"].map((field) => [
      field[0].toUpperCase(),
      format.price(candle[field], decimals),
    ]),
    candle.volume ? ["Vol", format.volume(candle.volume)] : ["Ticks", format.whole(candle.count)],
  ];
  return parts.flatMap(([name, text]) => [html("span", {}, `${name} `, html("b", {}, text)), " "]);
}

export class Chart {
  #element = byId("chart");
  #readout = byId("readout");
  #cursor = line("cursor", 0, 0, 0, 0);
  #data = null;
  #layout = null;
  #pointerX = null;
  #chosenMs = null;

  constructor() {
    const on = (type, handle) =>
      this.#element.addEventListener(type, (event) => {
        handle(event);
        this.#point();
      });
    for (const type of ["pointermove", "pointerdown"]) {
      on(type, ({ clientX }) => {
        this.#pointerX = clientX - this.#element.getBoundingClientRect().left;
      });
    }
    on("pointerleave", () => (this.#pointerX = null));
    on("blur", () => (this.#chosenMs = null));
    on("keydown", (event) => this.#step(event));
    new ResizeObserver(() => this.#draw()).observe(this.#element);
  }

  /** `data` is `{bars, quote, decimals}`, or null while that is on its way. */
  show(data) {
    this.#data = data;
    this.#draw();
  }

  #draw() {
    const data = this.#data;
    const size = this.#element.getBoundingClientRect();
    const hasTicks = data?.bars.length && data.quote.count;
    this.#layout = hasTicks && size.width ? layOut(data, size) : null;
    if (!this.#layout) {
      const note = data ? "No ticks in the window" : "";
      this.#element.replaceChildren(label("note", "50%", "45%", note));
      this.#readout.replaceChildren();
      return;
    }
    const layers = [drawAxes, drawCandles, drawLevels];
    const shapes = layers.flatMap((layer) => [...layer(this.#layout, data)]);
    this.#element.replaceChildren(this.#cursor, ...shapes);
    this.#point();
  }

  /** The candle that the pointer or the keyboard is on, if any. */
  #chosen() {
    const { candles, middle, x } = this.#layout;
    const target = this.#pointerX ?? (this.#chosenMs && x(this.#chosenMs));
    if (target === null) return null;
    const distance = (candle) => Math.abs(middle(candle) - target);
    return candles.reduce((best, candle) => (distance(candle) < distance(best) ? candle : best));
  }

  #step(event) {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!step || !this.#layout) return;
    event.preventDefault();
    const { candles, candleMs } = this.#layout;
    const from = this.#chosen() ?? candles.at(-1);
    this.#chosenMs = (candles[candles.indexOf(from) + step] ?? from).timestamp + candleMs / 2;
    this.#pointerX = null;
  }

  #point() {
    if (!this.#layout) return;
    const { candles, candleMs, middle, bottom } = this.#layout;
    const chosen = this.#chosen();
    for (const end of ["x1", "x2"]) this.#cursor.setAttribute(end, chosen ? middle(chosen) : 0);
    this.#cursor.setAttribute("y2", chosen ? bottom : 0);
    const candle = chosen ?? candles.at(-1);
    this.#readout.replaceChildren(...describe(candle, candleMs, this.#data.decimals));
  }
}

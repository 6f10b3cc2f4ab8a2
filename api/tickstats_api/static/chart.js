// The candle chart: prices above, volume below, the price axis to the right.

import { floorTo, priceAxis, roundLengthMs } from "./candles.js";
import { byId, html, svg } from "./dom.js";
import * as format from "./format.js";
import { MINUTE_MS } from "./scope.js";
import { Zoom } from "./zoom.js";

const TIME_AXIS_PX = 22;
const CHARACTER_PX = 6.8;
const MIN_CANDLE_PX = 4.5;
const MAX_BODY_PX = 22;
const VOLUME_SHARE = 0.16;
const PRICE_AXIS_PX = 70;
const DRAG_PX = 5;
const ZOOM_STEP = 1.6;
const ZOOM_KEYS = { "+": 1 / ZOOM_STEP, "=": 1 / ZOOM_STEP, "-": ZOOM_STEP, 0: Infinity };

const rect = (kind, x, y, width, height) => svg("rect", { class: kind, x, y, width, height });
const line = (kind, x1, y1, x2, y2) => svg("line", { class: kind, x1, y1, x2, y2 });
const label = (kind, x, y, text) => svg("text", { class: kind, x, y }, text);
const crisp = (position) => Math.floor(position) + 0.5;

/** Where everything goes in a chart of this size. */
function layOut({ bars, quote, decimals, candleMs }, { width, height }, zoom) {
  const startOf = (ms) => bars[0].timestamp + floorTo(ms - bars[0].timestamp, candleMs);
  const { startMs, endMs } = zoom.within({
    startMs: startOf(quote.from),
    // A tick may be a little ahead of the service's clock.
    endMs: startOf(Math.max(quote.as_of, bars.at(-1).timestamp)) + candleMs,
    candleMs,
  });
  const isInSight = (ms) => startMs <= ms && ms <= endMs;
  const candles = bars.filter((bar) => isInSight(bar.timestamp + candleMs / 2));
  const bottom = height - TIME_AXIS_PX;
  const priceHeight = bottom * (1 - VOLUME_SHARE) - 8;
  const prices = (candles.length ? candles : bars).flatMap((bar) => [bar.low, bar.high]);
  const axis = priceAxis(prices, decimals, Math.min(Math.max(3, priceHeight / 26), 12));
  const labels = [axis.low, axis.high, quote.last].map((price) => format.price(price, decimals));
  const widest = Math.max(...labels.map((text) => text.length));
  const right = Math.floor(width - widest * CHARACTER_PX - 14);
  const x = (ms) => ((ms - startMs) / (endMs - startMs)) * (right - 4);
  return {
    ...{ width, right, bottom, candles, candleMs, startMs, endMs, x, marks: axis.marks },
    holds: (price) => price != null && axis.low <= price && price <= axis.high,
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
    if (x(ms) > 26) yield label("time", x(ms), bottom + 13, format.mark(ms, stepMs));
  }
  yield line("axis", 0, crisp(bottom), right, crisp(bottom));
}

function* drawCandles({ candles, candleMs, startMs, bottom, middle, x, y }) {
  // An odd width lets the wick sit in the middle on whole pixels.
  const body = 2 * Math.floor(Math.min(x(startMs + candleMs) * 0.72, MAX_BODY_PX) / 2) + 1;
  // An index has no volume; its ticks show the activity instead.
  const activity = candles.some((candle) => candle.volume) ? "volume" : "count";
  const busiest = Math.max(...candles.map((candle) => candle[activity]));
  const hasSides = candles.some((candle) => candle.buy_volume || candle.sell_volume);
  for (const candle of candles) {
    const centre = middle(candle);
    const [top, base] = [y(candle.open), y(candle.close)].sort((a, b) => a - b);
    const column = (candle[activity] / busiest) * bottom * VOLUME_SHARE;
    const [bought, sold] = [candle.buy_volume, candle.sell_volume].map(
      (volume) => (volume / busiest) * bottom * VOLUME_SHARE,
    );
    const part = (kind, from, to) =>
      rect(kind, centre - body / 2, bottom - to, body, Math.max(0, to - from));
    const sided = bought + sold;
    const columns = hasSides
      ? [part("bought up", 0, bought), part("sold down", bought, sided)]
      : [];
    columns.push(part(hasSides ? "activity flat" : "activity", sided, column));
    yield svg(
      "g",
      { class: `candle ${format.direction(candle.close - candle.open)}` },
      ...columns,
      line("wick", centre, y(candle.high), centre, y(candle.low)),
      rect("body", centre - body / 2, top - 0.5, body, base - top + 1),
    );
  }
}

function* drawLevels({ width, right, y, holds }, { quote, decimals }) {
  if (holds(quote.vwap)) yield line("vwap", 0, y(quote.vwap), right, y(quote.vwap));
  if (!holds(quote.last)) return;
  const level = y(quote.last);
  yield svg(
    "g",
    { class: `last ${format.direction(quote.change)}` },
    line("level", 0, level, right, level),
    rect("tag", right + 1, level - 9, width - right - 1, 18),
    label("price", right + 7, level, format.price(quote.last, decimals)),
  );
}

function describe(candle, { candleMs, decimals, quote }) {
  const time = candleMs < MINUTE_MS ? format.time : format.minute;
  const parts = [
    [format.duration(candleMs), time(candle.timestamp, quote.as_of)],
    ...["open", "high", "low", "close"].map((field) => [
      field[0].toUpperCase(),
      format.price(candle[field], decimals),
    ]),
    candle.volume ? ["Vol", format.volume(candle.volume)] : ["Ticks", format.whole(candle.count)],
  ];
  if (candle.buy_volume || candle.sell_volume) {
    parts.push(["Buy", format.volume(candle.buy_volume)]);
    parts.push(["Sell", format.volume(candle.sell_volume)]);
  }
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
  #zoom = new Zoom();
  #dragX = null;
  #isDragging = false;
  #onZoom;

  constructor({ onZoom }) {
    this.#onZoom = onZoom;
    const on = (type, handle) =>
      this.#element.addEventListener(type, (event) => {
        if (!this.#layout) return;
        handle(event);
        this.#point();
      });
    const xOf = ({ clientX }) => clientX - this.#element.getBoundingClientRect().left;
    on("pointerdown", (event) => {
      this.#element.setPointerCapture(event.pointerId);
      this.#pointerX = this.#dragX = xOf(event);
      this.#isDragging = false;
    });
    on("pointermove", (event) => {
      this.#pointerX = xOf(event);
      if (event.buttons && this.#dragX !== null) this.#drag();
    });
    on("pointerup", ({ pointerType }) => {
      this.#dragX = null;
      // A finger leaves the chart as it lifts, and its candle must not go with it.
      if (pointerType !== "mouse") this.#choose(this.#chosen());
    });
    on("pointerleave", () => (this.#pointerX = null));
    on("blur", () => (this.#chosenMs = null));
    on("keydown", (event) => this.#step(event));
    on("wheel", (event) => {
      event.preventDefault();
      this.#pan(event.deltaX);
      const share = Math.min(xOf(event) / this.#layout.right, 1);
      const steps = Math.max(-1, Math.min(event.deltaY / 200, 1));
      if (steps) this.#scale(ZOOM_STEP ** steps, share);
    });
    byId("zoom-in").addEventListener("click", () => this.#scale(1 / ZOOM_STEP));
    byId("zoom-out").addEventListener("click", () => this.#scale(ZOOM_STEP));
    byId("zoom-all").addEventListener("click", () => this.#scale(Infinity));
    new ResizeObserver(() => this.#draw()).observe(this.#element);
  }

  /** The shortest of these lengths whose candles fit the part of the window that is in sight. */
  fittingLength(windowMs, lengths) {
    const room = Math.max(this.#element.getBoundingClientRect().width - PRICE_AXIS_PX, 270);
    return roundLengthMs(this.#zoom.spanMs ?? windowMs, room / MIN_CANDLE_PX, lengths);
  }

  clear() {
    this.#zoom.reset();
    this.#chosenMs = null;
    this.show(null);
  }

  /** `data` is `{bars, quote, decimals, candleMs}`, or null while that is on its way. */
  show(data) {
    this.#data = data;
    this.#draw();
  }

  #draw() {
    const data = this.#data;
    const size = this.#element.getBoundingClientRect();
    const hasTicks = data?.bars.length && data.quote.count;
    this.#layout = hasTicks && size.width ? layOut(data, size, this.#zoom) : null;
    this.#element.classList.toggle("zoomed", this.#zoom.spanMs !== null);
    for (const id of ["zoom-out", "zoom-all"]) byId(id).ariaDisabled = this.#zoom.spanMs === null;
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
    if (target === null || !candles.length) return null;
    const distance = (candle) => Math.abs(middle(candle) - target);
    return candles.reduce((best, candle) => (distance(candle) < distance(best) ? candle : best));
  }

  #choose(candle) {
    this.#chosenMs = candle && candle.timestamp + this.#layout.candleMs / 2;
    this.#pointerX = null;
  }

  #step(event) {
    const factor = ZOOM_KEYS[event.key];
    if (factor && !event.ctrlKey && !event.metaKey) this.#scale(factor);
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!step) return;
    event.preventDefault();
    const { bars } = this.#data;
    const { candles, middle, right } = this.#layout;
    const from = this.#chosen() ?? candles.at(-1) ?? bars.at(-1);
    const to = bars[bars.indexOf(from) + step] ?? from;
    this.#choose(to);
    if (!candles.includes(to)) this.#pan(middle(to) - right / 2);
  }

  #drag() {
    this.#isDragging ||= Math.abs(this.#pointerX - this.#dragX) > DRAG_PX;
    if (!this.#isDragging) return;
    this.#pan(this.#dragX - this.#pointerX);
    this.#dragX = this.#pointerX;
  }

  #pan(pixels) {
    const { startMs, endMs, right } = this.#layout;
    this.#zoom.pan((pixels / right) * (endMs - startMs));
    this.#draw();
  }

  #scale(factor, share = 1) {
    if (!this.#layout) return;
    this.#zoom.scale(factor, share);
    this.#draw();
    this.#onZoom();
  }

  #point() {
    if (!this.#layout) return;
    const { candles, middle, bottom } = this.#layout;
    const chosen = this.#chosen();
    for (const end of ["x1", "x2"]) this.#cursor.setAttribute(end, chosen ? middle(chosen) : 0);
    this.#cursor.setAttribute("y2", chosen ? bottom : 0);
    const candle = chosen ?? candles.at(-1);
    this.#readout.replaceChildren(...(candle ? describe(candle, this.#data) : []));
  }
}

// The chart's arithmetic: how long a candle is, and where the axes have their marks.

import { MINUTE_MS } from "./scope.js";

const LENGTHS_MS = [
  ...[1, 2, 5, 10, 15, 30].map((seconds) => seconds * 1_000),
  ...[1, 2, 5, 10, 15, 30, 60, 120, 240, 720, 1_440].map((minutes) => minutes * MINUTE_MS),
];
const MAX_CANDLES = 1_500;

/** The lengths of candle that suit a scope. */
export const candleLengths = ({ lengthMs, isByMinute }) =>
  LENGTHS_MS.filter((ms) => ms >= Math.max(lengthMs / MAX_CANDLES, isByMinute ? MINUTE_MS : 0))
    .filter((ms, index) => index === 0 || ms <= lengthMs / 2);

/** The shortest round length of which at most `most` fill the span. */
export const roundLengthMs = (spanMs, most, lengths = LENGTHS_MS) =>
  lengths.find((length) => spanMs / length <= most) ?? lengths.at(-1);

export const floorTo = (value, step) => Math.floor(value / step) * step;

/** The figures that ascending bars add up to. */
export function totalOf(bars) {
  if (!bars.length) return { count: 0 };
  const sum = (part) => bars.reduce((total, bar) => total + part(bar), 0);
  const volume = sum((bar) => bar.volume);
  return {
    open: bars[0].open,
    last: bars.at(-1).close,
    min: Math.min(...bars.map((bar) => bar.low)),
    max: Math.max(...bars.map((bar) => bar.high)),
    count: sum((bar) => bar.count),
    volume,
    vwap: volume ? sum((bar) => bar.vwap * bar.volume) / volume : null,
    buy_volume: sum((bar) => bar.buy_volume),
    sell_volume: sum((bar) => bar.sell_volume),
  };
}

/** A range with some air around the prices, and round marks that `decimals` can tell apart. */
export function priceAxis(prices, decimals, mostMarks) {
  const [least, greatest] = [Math.min(...prices), Math.max(...prices)];
  const magnitude = Math.max(Math.abs(least), Math.abs(greatest));
  // The other two bounds serve prices too small or too large to be written with decimals.
  const finest = Math.max(Math.min(10 ** -decimals, magnitude || 1), magnitude * 1e-13);
  const air = Math.max((greatest - least) * 0.08, finest);
  const [low, high] = [least - air, greatest + air];
  const wanted = Math.max((high - low) / mostMarks, finest);
  const decade = 10 ** Math.floor(Math.log10(wanted));
  const step = decade * [1, 2, 5, 10].find((factor) => factor * decade >= wanted * (1 - 1e-9));
  const first = Math.ceil(low / step);
  const length = Math.floor(high / step) - first + 1;
  return { low, high, marks: Array.from({ length }, (_, index) => (first + index) * step) };
}

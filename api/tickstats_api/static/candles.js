// The chart's arithmetic: how long a candle is, and where the axes have their marks.

const LENGTHS_MS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600].map((seconds) => seconds * 1_000);

/** The shortest round length of which at most `most` fill the span. */
export const roundLengthMs = (spanMs, most) =>
  LENGTHS_MS.find((length) => spanMs / length <= most) ?? LENGTHS_MS.at(-1);

export const floorTo = (value, step) => Math.floor(value / step) * step;

/** Merges ascending one-second bars. */
export function mergeBars(bars, lengthMs) {
  const candles = [];
  for (const bar of bars) {
    const timestamp = floorTo(bar.timestamp, lengthMs);
    const candle = candles.at(-1);
    if (candle?.timestamp !== timestamp) {
      candles.push({ ...bar, timestamp });
      continue;
    }
    candle.high = Math.max(candle.high, bar.high);
    candle.low = Math.min(candle.low, bar.low);
    candle.close = bar.close;
    candle.count += bar.count;
    candle.volume += bar.volume;
  }
  return candles;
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

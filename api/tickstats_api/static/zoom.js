// The part of the window that the chart shows.

const FEWEST_CANDLES = 8;

export class Zoom {
  spanMs = null; // null: the whole window
  #endMs = null; // null: it moves on with the newest candle
  #whole = null;

  reset() {
    this.spanMs = this.#endMs = null;
  }

  /** Takes the whole window, as `{startMs, endMs, candleMs}`, and gives the part in sight. */
  within(whole) {
    this.#whole = whole;
    const spanMs = Math.min(this.spanMs ?? Infinity, whole.endMs - whole.startMs);
    const endMs = Math.min(Math.max(this.#endMs ?? Infinity, whole.startMs + spanMs), whole.endMs);
    return { startMs: endMs - spanMs, endMs };
  }

  /** The instant that lies `share` of the way across stays where it is. */
  scale(factor, share) {
    const whole = this.#whole;
    const { startMs, endMs } = this.within(whole);
    const spanMs = Math.max((endMs - startMs) * factor, FEWEST_CANDLES * whole.candleMs);
    this.spanMs = spanMs < whole.endMs - whole.startMs ? spanMs : null;
    this.#endAt(endMs + (spanMs - (endMs - startMs)) * (1 - share));
  }

  pan(ms) {
    this.#endAt(this.within(this.#whole).endMs + ms);
  }

  #endAt(ms) {
    this.#endMs = this.spanMs && ms < this.#whole.endMs ? ms : null;
  }
}

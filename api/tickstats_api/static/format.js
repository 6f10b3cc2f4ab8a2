// Numbers and times as a desk reads them.

export const NOTHING = "–";
const PRICE_DIGITS = 8;

const formats = new Map();

// Building a format costs far more than using one.
function formatted(value, options) {
  if (value == null) return NOTHING;
  const key = JSON.stringify(options);
  if (!formats.has(key)) {
    formats.set(key, new Intl.NumberFormat("en-US", { signDisplay: "negative", ...options }));
  }
  return formats.get(key).format(value).replace("-", "−");
}

const isExtreme = (value) => Math.abs(value) >= 1e13 || (value && Math.abs(value) < 1e-10);
const scientific = (value, options) =>
  formatted(value, { notation: "scientific", maximumSignificantDigits: 5, ...options });
const fixed = (value, decimals, options) =>
  formatted(value, {
    minimumFractionDigits: decimals,
    maximumFractionDigits: decimals,
    ...options,
  });

/** The decimals that an instrument is quoted in, as far as its prices show them. */
export function decimalsOf({ open, last, min, max }) {
  const needed = [open, last, min, max].map((value) => {
    const [digits, exponent] = Math.abs(value ?? 0).toExponential(PRICE_DIGITS - 1).split("e");
    return digits.replace(/0+$/, "").length - "0.".length - Number(exponent);
  });
  return Math.min(Math.max(2, ...needed), 18);
}

export const price = (value, decimals, options) =>
  isExtreme(value) ? scientific(value, options) : fixed(value, decimals, options);

export const change = (value, decimals) => price(value, decimals, { signDisplay: "exceptZero" });

export function percent(value) {
  if (value == null) return NOTHING;
  const signed = { signDisplay: "exceptZero" };
  if (Math.abs(value) >= 1e5) return `${scientific(value, signed)}%`;
  // A currency pair's whole move in a minute may lie in the third decimal.
  return `${fixed(value, Math.abs(value) < 10 ? 3 : 1, signed)}%`;
}

export const whole = (value) => fixed(value, 0);

export const rate = (value) => fixed(value, value && value < 10 ? 1 + (value < 0.1) : 0);

export function volume(value) {
  if (!value) return NOTHING;
  if (isExtreme(value)) return scientific(value);
  if (value >= 1e5) return formatted(value, { notation: "compact", maximumSignificantDigits: 4 });
  return value >= 1e3 ? whole(value) : formatted(value, { maximumSignificantDigits: 4 });
}

export function duration(ms) {
  if (ms == null) return NOTHING;
  if (ms < 1_000) return `${Math.round(ms)} ms`;
  if (ms > 60_000 && ms % 60_000 === 0) return `${ms / 60_000} min`;
  return `${formatted(ms / 1_000, { maximumFractionDigits: 1 })} s`;
}

const CLOCK = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
const clock = (options) => {
  const format = new Intl.DateTimeFormat("en-GB", { ...CLOCK, ...options });
  return (ms) => (ms == null ? NOTHING : format.format(ms));
};

export const time = clock();
export const zonedTime = clock({ timeZoneName: "short" });
export const exactTime = clock({ fractionalSecondDigits: 3 });

export const direction = (value) => (value > 0 ? "up" : value < 0 ? "down" : "flat");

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

const isExtreme = (value) => Math.abs(value) >= 1e10 || (value && Math.abs(value) < 1e-10);
const scientific = (value, options) =>
  formatted(value, { notation: "scientific", maximumSignificantDigits: 5, ...options });
const fixed = (value, decimals, options) =>
  formatted(value, {
    minimumFractionDigits: decimals,
    maximumFractionDigits: decimals,
    ...options,
  });

/** The decimals that an instrument is quoted in, as its prices show them now and `before`. */
export function decimalsOf({ open, last, min, max }, before = 0) {
  if (last == null) return before;
  const scale = Math.abs(last) || Math.max(Math.abs(min), Math.abs(max)) || 1;
  // A stray price, far smaller than the rest, says nothing about them.
  const usual = [open, last, min, max].filter((value) => Math.abs(value) > scale / 100);
  const needed = usual.map((value) => {
    const [digits, exponent] = Math.abs(value).toExponential(PRICE_DIGITS - 1).split("e");
    return digits.replace(/0+$/, "").length - "0.".length - Number(exponent);
  });
  const isStillSensible = before <= PRICE_DIGITS - Math.floor(Math.log10(scale));
  return Math.min(Math.max(2, ...needed, isStillSensible ? before : 0), 18);
}

function quoted(value, decimals, options) {
  const digits = { maximumSignificantDigits: PRICE_DIGITS };
  if (isExtreme(value)) return scientific(value, { ...digits, ...options });
  const most = Math.max(2, PRICE_DIGITS - Math.floor(Math.log10(Math.abs(value))));
  return fixed(value, Math.min(decimals, most), options);
}

/** A price too small for the instrument's decimals is not shown as zero. */
export const price = (value, decimals) =>
  value && Math.abs(value) < 10 ** -decimals / 2 && !isExtreme(value)
    ? formatted(value, { maximumSignificantDigits: 3 })
    : quoted(value, decimals);

export const change = (value, decimals) => quoted(value, decimals, { signDisplay: "exceptZero" });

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
  if (value >= 1e15 || value < 1e-10) return scientific(value);
  if (value >= 1e5) return formatted(value, { notation: "compact", maximumSignificantDigits: 4 });
  return value >= 1e3 ? whole(value) : formatted(value, { maximumSignificantDigits: 4 });
}

export function duration(ms) {
  if (ms == null) return NOTHING;
  if (ms < 1_000) return `${Math.round(ms)} ms`;
  if (ms > 172_800_000 && ms % 86_400_000 === 0) return `${ms / 86_400_000} days`;
  if (ms % 3_600_000 === 0) return `${ms / 3_600_000} h`;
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

const shortTime = clock({ second: undefined });
const weekdayAndTime = clock({ second: undefined, weekday: "short" });
export const dayAndTime = clock({
  weekday: "short",
  day: "numeric",
  month: "short",
  timeZoneName: "short",
});
const day = (ms) => new Date(ms).toDateString();

/** With the day of the week, unless that is the day of `todayMs`. */
export const minute = (ms, todayMs) => (day(ms) === day(todayMs) ? shortTime : weekdayAndTime)(ms);

/** A mark on a time axis that has one every `stepMs`. */
export const mark = (ms, stepMs) =>
  (stepMs < 60_000 ? time : stepMs < 43_200_000 ? shortTime : weekdayAndTime)(ms);

/** The minute, as an input of type datetime-local has it. */
export const forInput = (ms) =>
  new Date(ms - new Date(ms).getTimezoneOffset() * 60_000).toISOString().slice(0, 16);

export const direction = (value) => (value > 0 ? "up" : value < 0 ? "down" : "flat");

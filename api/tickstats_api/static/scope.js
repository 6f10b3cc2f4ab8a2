// The stretch of time that a view covers, and how to ask for it.
//
// An edge inside a minute that is older than --retain makes the service read that minute from Kafka
// again. So wherever a scope may reach that far, both of its edges lie on whole minutes.

export const MINUTE_MS = 60_000;
const HOUR_MS = 60 * MINUTE_MS;
const LONGEST_SESSION_MS = 25 * HOUR_MS; // on the day when the clocks go back
const WINDOWS_MS = [
  ...[1, 5, 10, 30].map((seconds) => seconds * 1_000),
  ...[1, 5, 15].map((minutes) => minutes * MINUTE_MS),
  ...[1, 4, 24, 72].map((hours) => hours * HOUR_MS),
];

export const reachOf = (readiness) => readiness.history_ms ?? readiness.retain_ms;

/** The past is seen in whole minutes, and one of them must fit before the present one. */
export const hasPast = (readiness) => reachOf(readiness) >= 2 * MINUTE_MS;

/** The lengths that the service can answer for, ascending. */
export function windowLengths(readiness, isPast) {
  const { window_ms, retain_ms } = readiness;
  const reachMs = reachOf(readiness);
  return [...new Set([...WINDOWS_MS, window_ms, retain_ms, reachMs])]
    .filter((ms) => (isPast ? ms < reachMs : ms <= reachMs))
    .filter((ms) => ms >= MINUTE_MS || (!isPast && ms <= retain_ms))
    .sort((a, b) => a - b);
}

/** The nearest view that this service can show. An address may be from another. */
export function possibleView(view, readiness) {
  const until = hasPast(readiness) ? view.until : 0;
  const lengths = windowLengths(readiness, until > 0);
  const length = [view.window_ms, readiness.window_ms].find((ms) => lengths.includes(ms));
  const session = view.session && readiness.session !== null;
  const isDefault = session || length === readiness.window_ms;
  return { ...view, until, session, window_ms: isDefault ? 0 : (length ?? lengths[0]) };
}

export function scopeOf({ session, window_ms, until }, readiness) {
  const lengthMs = session ? LONGEST_SESSION_MS : window_ms || readiness.window_ms;
  const isPast = until > 0;
  const isByMinute = session || isPast || lengthMs > readiness.retain_ms;
  const parameters = {
    window: session ? "session" : `${lengthMs}ms`,
    as_of: isPast && until - 1,
    resolution: isByMinute && "1m",
  };
  const key = JSON.stringify(parameters);
  const retainMs = readiness.retain_ms;
  return { key, parameters, lengthMs, retainMs, isPast, isByMinute, isSession: session };
}

/** A session's change is from the previous close. Any other window's is from its first price. */
export const inScope = (scope, term) =>
  scope.isSession ? term.replace("change", "net_change") : term;

export const withChangeIn = (scope, row) => ({
  ...row,
  change: row[inScope(scope, "change")],
  change_pct: row[inScope(scope, "change_pct")],
});

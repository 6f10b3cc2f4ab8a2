// What the user has chosen to see. It lives in the address, so a view can be bookmarked and shared.

import { SORT_FIELDS } from "./columns.js";
import { byId } from "./dom.js";
import { PAGE_ROWS } from "./listing.js";
import { MINUTE_MS } from "./scope.js";

const MAX_NAME_CHARS = 256;
const LIQUIDITIES = [...byId("liquidity").options].map(({ value }) => value);
const DEFAULTS = {
  ...{ instrument: "", search: "", sort: "-count", movers: "", liquidity: "", watchlist: false },
  ...{ window_ms: 0, session: false, until: 0, candle_ms: 0 },
};

export function viewFromAddress() {
  const saved = new URLSearchParams(location.hash.slice(1));
  const name = (key) => [...(saved.get(key) ?? "")].slice(0, MAX_NAME_CHARS).join("");
  const sort = saved.get("sort") ?? "";
  const oneOf = (key, choices) => choices.find((choice) => choice === saved.get(key)) ?? "";
  const whole = (key, digits) => Number(saved.get(key)?.match(`^\\d{1,${digits}}$`)?.[0] ?? 0);
  return {
    instrument: name("instrument"),
    search: name("search"),
    sort: SORT_FIELDS.includes(sort.replace(/^-/, "")) ? sort : DEFAULTS.sort,
    watchlist: saved.get("watchlist") === "true",
    window_ms: Number(saved.get("window_ms")) || 0,
    session: saved.get("session") === "true",
    until: whole("until", 13) - (whole("until", 13) % MINUTE_MS),
    candle_ms: whole("candle_ms", 9),
    movers: oneOf("movers", ["up", "down"]),
    liquidity: oneOf("liquidity", LIQUIDITIES),
    offset: Math.max(whole("page", 7) - 1, 0) * PAGE_ROWS,
  };
}

export function saveInAddress(view, isStep) {
  const chosen = Object.keys(DEFAULTS).filter((key) => view[key] !== DEFAULTS[key]);
  const url = new URL(location);
  const page = view.offset ? [["page", view.offset / PAGE_ROWS + 1]] : [];
  url.hash = new URLSearchParams([...chosen.map((key) => [key, view[key]]), ...page]);
  if (url.href !== location.href) history[isStep ? "pushState" : "replaceState"](null, "", url);
}

// What the user has chosen to see. It lives in the address, so a view can be bookmarked and shared.

import { SORT_FIELDS } from "./columns.js";

const MAX_NAME_CHARS = 256;
const DEFAULTS = { instrument: "", search: "", sort: "-count", watchlist: false, window_ms: 0 };

export function viewFromAddress() {
  const saved = new URLSearchParams(location.hash.slice(1));
  const name = (key) => [...(saved.get(key) ?? "")].slice(0, MAX_NAME_CHARS).join("");
  const sort = saved.get("sort") ?? "";
  return {
    instrument: name("instrument"),
    search: name("search"),
    sort: SORT_FIELDS.includes(sort.replace(/^-/, "")) ? sort : DEFAULTS.sort,
    watchlist: saved.get("watchlist") === "true",
    window_ms: Number(saved.get("window_ms")) || 0,
    offset: 0,
  };
}

export function saveInAddress(view) {
  const chosen = Object.keys(DEFAULTS).filter((key) => view[key] !== DEFAULTS[key]);
  const url = new URL(location);
  url.hash = new URLSearchParams(chosen.map((key) => [key, view[key]]));
  if (url.href !== location.href) history.replaceState(null, "", url);
}

// The search box, the lists, the pager and the pickers of time.

import { candleLengths, floorTo } from "./candles.js";
import { byId, setOptions, setText } from "./dom.js";
import * as format from "./format.js";
import { PAGE_ROWS } from "./listing.js";
import { MINUTE_MS, hasPast, reachOf, windowLengths } from "./scope.js";

const TYPING_PAUSE_MS = 200;

const search = byId("search");
const picker = byId("window");
const presets = [...byId("presets").children];
const liquidity = byId("liquidity");
const candles = byId("candles");
const until = byId("until");
let typing = null;

export function connectControls({ change, turnPage, enterTable, present }) {
  const submit = () => {
    if (typing === null) return;
    clearTimeout(typing);
    typing = null;
    change({ search: search.value.trim(), watchlist: false, movers: "" });
  };
  // Otherwise a quick click elsewhere would put the previous search back.
  search.addEventListener("blur", submit);
  search.addEventListener("input", () => {
    clearTimeout(typing);
    typing = setTimeout(submit, TYPING_PAUSE_MS);
  });
  search.addEventListener("keydown", (event) => {
    if (event.isComposing || !["Enter", "ArrowDown"].includes(event.key)) return;
    event.preventDefault();
    submit();
    enterTable();
  });
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target === search || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    search.focus();
    search.select();
  });
  for (const button of presets) {
    const { sort, movers = "" } = button.dataset;
    button.addEventListener("click", () =>
      change(sort ? { sort, movers, watchlist: false } : { watchlist: true, search: "", movers }),
    );
  }
  byId("previous").addEventListener("click", () => turnPage(-PAGE_ROWS));
  byId("next").addEventListener("click", () => turnPage(PAGE_ROWS));
  picker.addEventListener("change", () =>
    change({ session: picker.value === "session", window_ms: Number(picker.value) || 0 }),
  );
  liquidity.addEventListener("change", () => change({ liquidity: liquidity.value }));
  byId("look-back").addEventListener("click", () => {
    change({ until: floorTo(present(), MINUTE_MS) });
    until.focus();
  });
  // While a date is being typed, most of its values are out of range.
  until.addEventListener("change", () => {
    if (until.validity.valid) change({ until: new Date(until.value).getTime() });
  });
  until.addEventListener("keydown", ({ key }) => key === "Enter" && until.reportValidity());
  byId("go-live").addEventListener("click", () => {
    change({ until: 0 });
    byId("look-back").focus();
  });
}

export function showControls(view, scope, readiness) {
  if (typing === null && search.value.trim() !== view.search) search.value = view.search;
  for (const button of presets) {
    const { sort, movers = "" } = button.dataset;
    button.ariaPressed = view.watchlist ? !sort : sort === view.sort && movers === view.movers;
  }
  liquidity.value = view.liquidity;
  liquidity.disabled = view.watchlist;

  const named = (lengths) => lengths.map((ms) => [ms, format.duration(ms)]);
  const session = readiness.session ? [["session", "Session"]] : [];
  setOptions(picker, [...named(windowLengths(readiness, scope.isPast)), ...session]);
  picker.value = scope.isSession ? "session" : scope.lengthMs;
  picker.disabled = false;
  setOptions(candles, [[0, "Auto"], ...named(candleLengths(scope))]);
  candles.value = candleLengths(scope).includes(view.candle_ms) ? view.candle_ms : 0;

  byId("when").hidden = !hasPast(readiness);
  byId("look-back").hidden = scope.isPast;
  until.hidden = byId("past").hidden = !scope.isPast;
  if (!scope.isPast) return;
  if (until.value !== format.forInput(view.until)) until.value = format.forInput(view.until);
  setText(byId("past-time"), format.dayAndTime(view.until));
}

export function limitPast(presentMs, readiness) {
  const earliestMs = presentMs - reachOf(readiness) + 2 * MINUTE_MS;
  for (const [limit, ms] of Object.entries({ min: earliestMs, max: presentMs })) {
    if (until[limit] !== format.forInput(ms)) until[limit] = format.forInput(ms);
  }
}

function whyNoRows(view, { complete }) {
  if (view.watchlist) return "Select an instrument and press Watch to keep it here.";
  const liquid = view.liquidity ? "liquid enough " : "";
  const matches = view.search && `matches “${view.search}”`;
  const moves = view.movers && `is ${view.movers}${view.session ? " on its previous close" : ""}`;
  const tests = [matches, moves].filter(Boolean).join(" and ");
  if (tests) return `No ${liquid}instrument with ticks in the window ${tests}.`;
  if (liquid) return "No instrument is that liquid in this window.";
  if (complete) return "No ticks in this window. A longer one may have some.";
  return "No ticks have been read.";
}

export function showPager(view, page) {
  const { total, instruments } = page;
  const [first, last] = [view.offset + 1, view.offset + instruments.length];
  const range = `${format.whole(first)}–${format.whole(last)} of ${format.whole(total)}`;
  setText(byId("range"), instruments.length ? range : "");
  // Truly disabling a button would drop the keyboard's focus.
  byId("previous").ariaDisabled = view.offset === 0;
  byId("next").ariaDisabled = last >= total;
  byId("no-rows").hidden = total > 0;
  setText(byId("no-rows"), whyNoRows(view, page));
  const isFiltered = view.search || view.movers || view.liquidity;
  const counted = view.watchlist ? "Watched" : isFiltered ? "Matches" : "Instruments";
  setText(byId("total-label"), counted);
  setText(byId("total"), format.whole(total));
}

// Wires the parts together: the user changes the view, and the service's answers redraw the page.

import { Unavailable, readiness as askReadiness, repeat, shortfall } from "./api.js";
import { connectControls, limitPast, showControls, showPager } from "./controls.js";
import { Detail } from "./detail.js";
import { byId } from "./dom.js";
import { History } from "./history.js";
import { Listing, PAGE_ROWS } from "./listing.js";
import { onWatchedElsewhere, switchThemeWith, toggleWatched } from "./preferences.js";
import { possibleView, scopeOf } from "./scope.js";
import { showStatus } from "./status.js";
import { Table } from "./table.js";
import { followTotals, refreshTotals } from "./totals.js";
import { saveInAddress, viewFromAddress } from "./view.js";
import { showRecipes } from "./welcome.js";

const POLL_MS = 1_000;

let view = viewFromAddress();
let readiness = null;
let scope = null;
let snapshot = null;
let isOutdated = false; // The snapshot is of another scope, or from before the tab was hidden.
let whyIncomplete = null;
let clockOffsetMs = 0; // how far the service's clock is ahead of ours
let snapshotSearch = null; // the search that the snapshot answers
let isEnteringTable = false;
const failures = { readiness: null, listing: null };

const present = () => Date.now() + clockOffsetMs;
const kept = new History();
const detail = new Detail();
const listing = new Listing({
  onPage: showPage,
  onFailure(reason) {
    failures.listing = reason;
    showState();
  },
});
const table = new Table({
  onSelect(instrument, { reveal }) {
    select(instrument, { isStep: reveal });
    if (reveal) showSheet(true);
  },
  onSort(field) {
    const [usual, reversed] = field === "instrument" ? [field, `-${field}`] : [`-${field}`, field];
    change({ sort: view.sort === usual ? reversed : usual, movers: "" });
  },
});

/** On a narrow screen the instrument's panel is a sheet over the list, which keeps its place. */
function showSheet(isOpen) {
  document.body.classList.toggle("sheet", isOpen);
  if (isOpen) table.revealSelected();
}

function select(instrument, { isStep = false } = {}) {
  view = { ...view, instrument };
  follow({ isStep });
}

/** Asks for another list, from its first page unless told otherwise. */
function change(choices) {
  // Each letter of a search, or digit of a time, is not a step of its own.
  const isRefined = ["search", "until"].some((key) => view[key] && choices[key]);
  view = { ...view, offset: 0, ...choices };
  showSheet(false);
  follow({ isStep: !isRefined });
}

/** `isStep`: the browser's Back button undoes it. */
function follow({ isStep = false } = {}) {
  // Only readiness tells which windows the service can answer for.
  if (!readiness) return;
  view = possibleView(view, readiness);
  scope = scopeOf(view, readiness);
  if (scope.key !== snapshot?.scope.key) isOutdated = true;
  saveInAddress(view, isStep);
  showControls(view, scope, readiness);
  table.showSort(view.sort, scope);
  table.showSelected(view.instrument);
  detail.select(view.instrument, scope, view.candle_ms);
  followTotals(scope);
  // A hidden tab gives up its stream: the service and the browser both have few to spare.
  if (document.hidden) listing.close();
  else listing.follow(view, scope);
  showState();
}

function showState() {
  const failure = failures.readiness ?? failures.listing;
  const { isLoading } = kept;
  showStatus({ readiness, snapshot, isOutdated, failure, whyIncomplete, isLoading });
  // A service that lacks nothing but ticks calls that incomplete under --max-silence.
  const isReading = snapshot?.complete || readiness?.reason?.includes("--max-silence");
  const isEmpty = kept.isEmpty && isReading && !view.search && !view.watchlist && !view.until;
  byId("welcome").hidden = !isEmpty;
  byId("market").hidden = isEmpty || !snapshot;
}

function showPage(page) {
  failures.listing = null;
  if (view.offset && view.offset >= page.total && page.complete) {
    view = { ...view, offset: Math.max(0, Math.ceil(page.total / PAGE_ROWS) - 1) * PAGE_ROWS };
    follow();
    return;
  }
  snapshot = page;
  isOutdated = false;
  snapshotSearch = view.search;
  if (page.complete) whyIncomplete = null;
  if (page.complete && !scope.isPast) clockOffsetMs = page.as_of - Date.now();
  if (page.instruments.some((row) => row.count)) kept.noteTicks();
  showState();
  table.showPage(page);
  showPager(view, page);
  if (isEnteringTable) enterTable();
  if (!view.instrument && page.instruments.length) select(page.instruments[0].instrument);
  detail.keepUp();
}

/** Enter may be pressed before the search's answer has come; it then waits for that. */
function enterTable() {
  isEnteringTable = snapshotSearch !== view.search;
  const first = isEnteringTable ? null : table.focusFirst();
  if (first) select(first, { isStep: true });
}

async function refreshReadiness() {
  const answer = await askReadiness().catch((error) => error);
  failures.readiness = answer instanceof Unavailable ? answer : null;
  if (!failures.readiness) {
    const settings = ["window_ms", "retain_ms", "history_ms", "session"];
    const isNew = settings.some((key) => answer[key] !== readiness?.[key]);
    readiness = answer;
    showRecipes(readiness);
    limitPast(present(), readiness);
    if (isNew) follow();
  }
  showState();
}

async function refreshHistory() {
  if (!readiness) return;
  await kept.refresh(readiness);
  const isUnexplained = readiness.ready && snapshot?.complete === false && !kept.isLoading;
  whyIncomplete = isUnexplained ? (await shortfall(scope.parameters))?.detail : null;
  showState();
}

connectControls({
  change,
  present,
  enterTable,
  turnPage(rows) {
    const offset = view.offset + rows;
    if (!(offset >= 0 && offset < snapshot?.total)) return;
    change({ offset });
    byId("headings").scrollIntoView({ block: "nearest" });
  },
});
switchThemeWith(byId("theme"));
onWatchedElsewhere(follow);
byId("watch").addEventListener("click", () => {
  toggleWatched(view.instrument);
  follow();
});
byId("close").addEventListener("click", () => showSheet(false));
byId("candles").addEventListener("change", ({ target }) => {
  view = { ...view, candle_ms: Number(target.value) };
  follow({ isStep: true });
});
addEventListener("hashchange", () => {
  view = viewFromAddress();
  showSheet(false);
  follow();
});
document.addEventListener("visibilitychange", () => {
  // What a hidden tab last showed is old, and must not pass for live when it comes back.
  if (document.hidden) isOutdated = true;
  showState();
  follow();
});

showSheet(Boolean(view.instrument));
await refreshReadiness();
repeat(refreshReadiness, POLL_MS);
repeat(refreshHistory, POLL_MS);
repeat(refreshTotals, POLL_MS);

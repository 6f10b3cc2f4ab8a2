// Wires the parts together: the user changes the view, and the service's answers redraw the page.

import { Unavailable, readiness as askReadiness, repeat } from "./api.js";
import { connectControls, offerWindows, showControls, showPager } from "./controls.js";
import { Detail } from "./detail.js";
import { byId } from "./dom.js";
import { Listing, PAGE_ROWS, windowOf } from "./listing.js";
import { onWatchedElsewhere, switchThemeWith, toggleWatched } from "./preferences.js";
import { showStatus } from "./status.js";
import { Table } from "./table.js";
import { refreshTotals } from "./totals.js";
import { saveInAddress, viewFromAddress } from "./view.js";
import { showRecipes } from "./welcome.js";

const POLL_MS = 1_000;

let view = viewFromAddress();
let readiness = null;
let snapshot = null;
let snapshotSearch = null; // the search that the snapshot answers
let isEnteringTable = false;
const failures = { readiness: null, listing: null };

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
    select(instrument);
    if (reveal) byId("detail").scrollIntoView({ block: "nearest" });
  },
  onSort(field) {
    const [usual, reversed] = field === "instrument" ? [field, `-${field}`] : [`-${field}`, field];
    change({ sort: view.sort === usual ? reversed : usual });
  },
});

function select(instrument) {
  view = { ...view, instrument };
  follow();
}

/** Asks for another list, from its first page unless told otherwise. */
function change(choices) {
  view = { ...view, offset: 0, ...choices };
  table.release();
  follow();
}

function follow() {
  // Only readiness tells which windows the service can answer for.
  if (!readiness) return;
  if (!offerWindows(readiness).includes(view.window_ms)) view = { ...view, window_ms: 0 };
  saveInAddress(view);
  showControls(view);
  table.showSort(view.sort);
  table.showSelected(view.instrument);
  detail.select(view.instrument, windowOf(view));
  // A hidden tab gives up its stream: the service and the browser both have few to spare.
  if (document.hidden) listing.close();
  else listing.follow(view);
}

function showState() {
  showStatus({ readiness, snapshot, failure: failures.readiness ?? failures.listing });
}

function showPage(page) {
  failures.listing = null;
  if (view.offset && view.offset >= page.total) {
    change({ offset: Math.max(0, Math.ceil(page.total / PAGE_ROWS) - 1) * PAGE_ROWS });
    return;
  }
  snapshot = page;
  snapshotSearch = view.search;
  const isEmpty = page.total === 0 && page.complete && !view.search && !view.watchlist;
  byId("welcome").hidden = !isEmpty;
  byId("market").hidden = isEmpty;
  table.showPage(page);
  showPager(view, page);
  if (isEnteringTable) enterTable();
  if (!view.instrument && page.total) select(page.instruments[0].instrument);
  detail.offer(page);
  showState();
}

/** Enter may be pressed before the search's answer has come; it then waits for that. */
function enterTable() {
  isEnteringTable = snapshotSearch !== view.search;
  const first = isEnteringTable ? null : table.focusFirst();
  if (first) select(first);
}

async function refreshReadiness() {
  const answer = await askReadiness().catch((error) => error);
  failures.readiness = answer instanceof Unavailable ? answer.message : null;
  if (!failures.readiness) {
    const isNew = ["window_ms", "retain_ms"].some((key) => answer[key] !== readiness?.[key]);
    readiness = answer;
    showRecipes(readiness);
    if (isNew) follow();
  }
  showState();
}

connectControls({
  change,
  enterTable,
  turnPage(rows) {
    const offset = view.offset + rows;
    if (offset >= 0 && offset < snapshot?.total) change({ offset });
  },
});
switchThemeWith(byId("theme"));
onWatchedElsewhere(follow);
byId("watch").addEventListener("click", () => {
  toggleWatched(view.instrument);
  follow();
});
addEventListener("hashchange", () => change(viewFromAddress()));
document.addEventListener("visibilitychange", () => {
  // What a hidden tab last showed is old, and must not pass for live when it comes back.
  if (document.hidden) snapshot = null;
  showState();
  follow();
});

await refreshReadiness();
repeat(refreshReadiness, POLL_MS);
repeat(async () => readiness && refreshTotals(view.window_ms || readiness.window_ms), POLL_MS);

// The search box, the lists, the pager and the window picker.

import { byId, html, setText } from "./dom.js";
import * as format from "./format.js";
import { PAGE_ROWS } from "./listing.js";

const TYPING_PAUSE_MS = 200;
const WINDOWS_MS = [1, 5, 10, 30, 60, 300, 900].map((seconds) => seconds * 1_000);

const search = byId("search");
const picker = byId("window");
const presets = [...byId("presets").children];

export function connectControls({ change, turnPage, enterTable }) {
  let typing = null;
  const submit = () => {
    if (typing === null) return;
    clearTimeout(typing);
    typing = null;
    change({ search: search.value.trim(), watchlist: false });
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
    const { sort } = button.dataset;
    button.addEventListener("click", () =>
      change(sort ? { sort, watchlist: false } : { watchlist: true, search: "" }),
    );
  }
  byId("previous").addEventListener("click", () => turnPage(-PAGE_ROWS));
  byId("next").addEventListener("click", () => turnPage(PAGE_ROWS));
  picker.addEventListener("change", () => change({ window_ms: Number(picker.value) }));
}

export function showControls(view) {
  if (document.activeElement !== search) search.value = view.search;
  for (const button of presets) {
    const { sort } = button.dataset;
    button.ariaPressed = view.watchlist ? !sort : sort === view.sort;
  }
  picker.value = view.window_ms;
}

/** Fills the picker and returns its values, in which 0 stands for the service's own window. */
export function offerWindows({ window_ms, retain_ms }) {
  const lengths = new Set([...WINDOWS_MS.filter((ms) => ms < retain_ms), window_ms, retain_ms]);
  const options = [...lengths]
    .sort((a, b) => a - b)
    .map((ms) => html("option", { value: ms === window_ms ? 0 : ms }, format.duration(ms)));
  if (picker.dataset.offered !== `${window_ms} ${retain_ms}`) {
    picker.dataset.offered = `${window_ms} ${retain_ms}`;
    picker.replaceChildren(...options);
    picker.disabled = false;
  }
  return options.map((option) => Number(option.value));
}

function whyNoRows(view) {
  if (view.watchlist) return "Select an instrument and press Watch to keep it here.";
  if (view.search) return `No instrument with ticks in the window starts with “${view.search}”.`;
  return "No ticks have been read.";
}

export function showPager(view, { total, instruments }) {
  const [first, last] = [view.offset + 1, view.offset + instruments.length];
  const range = `${format.whole(first)}–${format.whole(last)} of ${format.whole(total)}`;
  setText(byId("range"), total ? range : "");
  // Truly disabling a button would drop the keyboard's focus.
  byId("previous").ariaDisabled = view.offset === 0;
  byId("next").ariaDisabled = last >= total;
  byId("no-rows").hidden = total > 0;
  setText(byId("no-rows"), whyNoRows(view));
  const counted = view.watchlist ? "Watched" : view.search ? "Matches" : "Instruments";
  setText(byId("total-label"), counted);
  setText(byId("total"), format.whole(total));
}

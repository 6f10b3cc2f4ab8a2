// The table of instruments. A row keeps its element for as long as it is listed.

import { COLUMNS, SORT_FIELDS } from "./columns.js";
import { byId, html, setText } from "./dom.js";
import { decimalsOf, direction } from "./format.js";
import { watched } from "./preferences.js";
import { Sparkline } from "./sparkline.js";

// Rows stay in place for this long while the user aims at one, and the page says so.
const HOLD_MS = 3_000;
const reducedMotion = matchMedia("(prefers-reduced-motion: reduce)");

/** Names may differ anywhere, so a long one is never cut. It wraps, after a colon if it can. */
const breakable = (name) =>
  name.split(/(?<=:)/).flatMap((part, at) => (at ? [html("wbr"), part] : part));

class Row {
  #cells = {};
  #sparkline = new Sparkline();
  #decimals = 0;
  #last = null;

  constructor(name) {
    this.name = name;
    const text = html("bdi", {}, ...breakable(name));
    this.button = html("button", { type: "button", "aria-label": name }, text);
    for (const { field } of COLUMNS) {
      this.#cells[field] =
        field === "instrument"
          ? html("th", { class: field, scope: "row" }, this.button)
          : html("td", { class: field });
    }
    this.#cells.trend.append(this.#sparkline.element);
    this.element = html("tr", {}, ...Object.values(this.#cells));
  }

  update(row, snapshot) {
    this.#decimals = decimalsOf(row, this.#decimals);
    for (const { field, text } of COLUMNS) {
      if (text) setText(this.#cells[field], text(row, this.#decimals));
    }
    this.element.dataset.direction = direction(row.change);
    if (this.#last !== null && row.last !== null) this.#flash(direction(row.last - this.#last));
    this.#last = row.last;
    this.#sparkline.update(row, snapshot);
  }

  #flash(way) {
    if (way === "flat" || reducedMotion.matches) return;
    this.#cells.last.animate({ color: `var(--${way})`, offset: 0 }, 500);
  }
}

export class Table {
  #body = byId("rows");
  #headings = new Map();
  #rows = [];
  #selected = "";
  #ranked = [];
  #list = null;
  #hold = null;
  #mayHold = true;

  constructor({ onSelect, onSort }) {
    for (const { field, heading } of COLUMNS) {
      const cell = html("th", { class: field, scope: "col" }, heading);
      if (SORT_FIELDS.includes(field)) {
        cell.replaceChildren(html("button", { type: "button" }, heading));
        cell.addEventListener("click", () => onSort(field));
      }
      this.#headings.set(field, cell);
    }
    byId("headings").append(...this.#headings.values());

    // One pause for each visit or click, however long the pointer keeps moving.
    this.#body.addEventListener("pointermove", ({ pointerType }) => {
      if (pointerType !== "mouse" || !this.#mayHold || this.#hold) return;
      this.#mayHold = false;
      this.#hold = setTimeout(() => this.#release(), HOLD_MS);
    });
    this.#body.addEventListener("pointerleave", () => {
      this.#mayHold = true;
      this.#release();
    });
    this.#body.addEventListener("click", ({ target }) => {
      const row = this.#rows[this.#indexOf(target)];
      if (!row) return;
      this.#mayHold = true;
      row.button.focus({ preventScroll: true });
      onSelect(row.name, { reveal: true });
    });
    this.#body.addEventListener("keydown", (event) => {
      const at = this.#indexOf(event.target);
      const to = { ArrowDown: at + 1, ArrowUp: at - 1, Home: 0, End: this.#rows.length - 1 };
      if (!(event.key in to)) return;
      event.preventDefault();
      const row = this.#rows[to[event.key]];
      row?.button.focus();
      if (row) onSelect(row.name, { reveal: false });
    });
  }

  /** The name in the first row, which now has the focus. */
  focusFirst() {
    this.#rows[0]?.button.focus();
    return this.#rows[0]?.name;
  }

  revealSelected() {
    const selected = this.#rows.find((row) => row.name === this.#selected);
    selected?.element.scrollIntoView({ block: "nearest" });
  }

  showSort(sort, { isSession }) {
    for (const { field, heading, inSession } of COLUMNS) {
      const cell = this.#headings.get(field);
      cell.ariaSort = sort === field ? "ascending" : sort === `-${field}` ? "descending" : null;
      if (inSession) setText(cell.firstChild, isSession ? inSession : heading);
    }
  }

  #release() {
    clearTimeout(this.#hold);
    this.#hold = null;
    this.#showRanked();
  }

  showPage(snapshot) {
    const known = new Map([...this.#ranked, ...this.#rows].map((row) => [row.name, row]));
    this.#ranked = snapshot.instruments.map((figures) => {
      const row = known.get(figures.instrument) ?? new Row(figures.instrument);
      row.update(figures, snapshot);
      return row;
    });
    if (snapshot.list === this.#list) this.#showRanked();
    else this.#release();
    this.#list = snapshot.list;
  }

  #showRanked() {
    const ranked = this.#ranked;
    if (!this.#hold) this.#arrange(ranked);
    const rows = this.#rows;
    byId("held").hidden =
      rows.length === ranked.length && rows.every((row, at) => row === ranked[at]);
    // A row that has left the page gets no more figures.
    for (const row of rows) row.element.classList.toggle("gone", !ranked.includes(row));
    this.showSelected(this.#selected);
  }

  showSelected(name) {
    this.#selected = name;
    // The table is one stop for the Tab key; the arrow keys move within it.
    const stop =
      this.#rows[this.#indexOf(document.activeElement)] ??
      this.#rows.find((row) => row.name === name) ??
      this.#rows[0];
    for (const row of this.#rows) {
      row.element.ariaCurrent = row.name === name ? "true" : null;
      row.element.classList.toggle("watched", watched.has(row.name));
      row.button.ariaDescription = watched.has(row.name) ? "watched" : null;
      row.button.tabIndex = row === stop ? 0 : -1;
    }
  }

  #indexOf(node) {
    return this.#rows.findIndex((row) => row.element.contains(node));
  }

  #arrange(rows) {
    const old = this.#rows;
    if (rows.length === old.length && rows.every((row, index) => row === old[index])) return;
    const focusedAt = this.#indexOf(document.activeElement);
    const anchorAt = rows.indexOf(old[focusedAt]);
    const elements = rows.map((row) => row.element);
    this.#rows = rows;
    if (anchorAt < 0) {
      this.#body.replaceChildren(...elements);
      rows[Math.min(focusedAt, rows.length - 1)]?.button.focus({ preventScroll: true });
      return;
    }
    // Moving an element takes its focus away, so the others move around the focused row.
    for (const row of old) if (!rows.includes(row)) row.element.remove();
    elements[anchorAt].before(...elements.slice(0, anchorAt));
    elements[anchorAt].after(...elements.slice(anchorAt + 1));
  }
}

// The table of instruments. A row keeps its element for as long as it is listed.

import { COLUMNS, SORT_FIELDS } from "./columns.js";
import { byId, html, setText } from "./dom.js";
import { decimalsOf, direction } from "./format.js";
import { watched } from "./preferences.js";
import { Sparkline } from "./sparkline.js";

// Rows stay in place for this long after the user has aimed at one.
const HOLD_MS = 3_000;
const reducedMotion = matchMedia("(prefers-reduced-motion: reduce)");

class Row {
  #cells = {};
  #sparkline = new Sparkline();
  #decimals = 0;
  #last = null;

  constructor(name) {
    this.name = name;
    this.button = html("button", { type: "button", title: name }, html("bdi", {}, name));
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
    this.#decimals = Math.max(this.#decimals, decimalsOf(row));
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
  #heldUntil = 0;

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

    for (const type of ["pointermove", "pointerdown", "keydown"]) {
      this.#body.addEventListener(type, () => (this.#heldUntil = performance.now() + HOLD_MS));
    }
    this.#body.addEventListener("click", ({ target }) => {
      const row = this.#rows[this.#indexOf(target)];
      if (!row) return;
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

  showSort(sort) {
    for (const [field, cell] of this.#headings) {
      cell.ariaSort = sort === field ? "ascending" : sort === `-${field}` ? "descending" : null;
    }
  }

  /** Lets the next page take its true order at once. */
  release() {
    this.#heldUntil = 0;
  }

  showPage(snapshot) {
    const known = new Map(this.#rows.map((row) => [row.name, row]));
    const ranked = snapshot.instruments.map((figures) => {
      const row = known.get(figures.instrument) ?? new Row(figures.instrument);
      row.update(figures, snapshot);
      return row;
    });
    this.#arrange(performance.now() < this.#heldUntil ? this.#inOldPlaces(ranked) : ranked);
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
      row.button.tabIndex = row === stop ? 0 : -1;
    }
  }

  #indexOf(node) {
    return this.#rows.findIndex((row) => row.element.contains(node));
  }

  #inOldPlaces(ranked) {
    const newcomers = ranked.filter((row) => !this.#rows.includes(row));
    const places = this.#rows.map((row) => (ranked.includes(row) ? row : newcomers.shift()));
    return [...places.filter(Boolean), ...newcomers];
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

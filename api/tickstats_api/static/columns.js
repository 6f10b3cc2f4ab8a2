// The table's columns. A field is also the name by which the service sorts.

import * as format from "./format.js";

const priceColumn = (field, heading) => ({
  field,
  heading,
  text: (row, decimals) => format.price(row[field], decimals),
});

export const COLUMNS = [
  { field: "instrument", heading: "Instrument" },
  priceColumn("last", "Last"),
  {
    field: "change",
    heading: "Change",
    inSession: "Net change",
    text: (row, places) => format.change(row.change, places),
  },
  {
    field: "change_pct",
    heading: "Change %",
    inSession: "Net %",
    text: (row) => format.percent(row.change_pct),
  },
  { field: "trend", heading: "Trend" },
  priceColumn("min", "Low"),
  priceColumn("max", "High"),
  priceColumn("vwap", "VWAP"),
  { field: "volume", heading: "Volume", text: (row) => format.volume(row.volume) },
  { field: "count", heading: "Ticks", text: (row) => format.whole(row.count) },
];

export const SORT_FIELDS = COLUMNS.map(({ field }) => field).filter((field) => field !== "trend");

"""Results, and their table in Markdown."""

import math
import statistics
from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    """One measure, with a sample from each round. Its target is judged on their median."""

    measure: str
    samples: list[float]
    unit: str = ""
    at_least: float | None = None
    at_most: float | None = None
    series: str | None = None  # Rows that name a series are drawn in the chart.

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    def target(self) -> str:
        if self.at_least is not None:
            bound, is_met = f"≥ {self.at_least:,g}", self.median >= self.at_least
        elif self.at_most is not None:
            bound, is_met = f"≤ {self.at_most:,g}", self.median <= self.at_most
        else:
            return ""
        return f"{bound}: {'met' if is_met else '**missed**'}"


def ratios(numerators: list[float], denominators: list[float]) -> list[float]:
    """Round by round, so that both sides of a ratio met the same machine."""
    return [above / below for above, below in zip(numerators, denominators, strict=True)]


def figure(value: float) -> str:
    """Three significant digits, which is more than runs agree on."""
    if abs(value) < 0.005:
        return "0"
    decimals = 2 - math.floor(math.log10(abs(value)))
    return f"{round(value, decimals):,.{min(max(decimals, 0), 2)}f}"


def table(rows: list[Row]) -> str:
    lines = ["| Measure | Median | Range | Target |", "| --- | ---: | ---: | --- |"]
    for row in rows:
        median = f"{figure(row.median)} {row.unit}".strip()
        low, high = figure(min(row.samples)), figure(max(row.samples))
        spread = f"{low} to {high}" if len(row.samples) > 1 else "one run"
        lines.append(f"| {row.measure} | {median} | {spread} | {row.target()} |")
    return "\n".join(lines)

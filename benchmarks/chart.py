"""The ingest rates as an SVG bar chart: a bar for the median, and a line across the range."""

from html import escape

from benchmarks.report import Row, figure

WIDTH, LABEL_WIDTH, BARS_WIDTH = 880, 400, 390
TOP, ROW_HEIGHT, BAR_HEIGHT = 72, 30, 18
# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#999999", "#0072b2", "#e69f00", "#009e73")


def chart(title: str, rows: list[Row]) -> str:
    colours = dict(zip(dict.fromkeys(row.series for row in rows), COLOURS, strict=False))
    per_unit = BARS_WIDTH / max(max(row.samples) for row in rows)
    height = TOP + len(rows) * ROW_HEIGHT + 8
    shapes = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" role="img" '
        'font-family="system-ui, sans-serif" font-size="13" fill="#1f2328">',
        f"<title>{escape(title)}</title>",
        # A background of its own keeps it readable on a dark page.
        f'<rect width="{WIDTH}" height="{height}" rx="6" fill="#fff"/>',
        _text(16, 26, title, 'font-size="15" font-weight="600"'),
    ]
    for place, (series, colour) in enumerate(colours.items()):
        x = 16 + place * (WIDTH // len(COLOURS))
        shapes.append(f'<rect x="{x}" y="41" width="11" height="11" fill="{colour}"/>')
        shapes.append(_text(x + 17, 51, series))
    for place, row in enumerate(sorted(rows, key=lambda row: -row.median)):
        shapes += _bar(row, TOP + place * ROW_HEIGHT, per_unit, colours[row.series])
    return "\n".join([*shapes, "</svg>\n"])


def _bar(row: Row, y: int, per_unit: float, colour: str) -> list[str]:
    low, high = (LABEL_WIDTH + end(row.samples) * per_unit for end in (min, max))
    width, middle = max(row.median * per_unit, 1), y + BAR_HEIGHT // 2
    return [
        _text(LABEL_WIDTH - 10, middle + 4, row.measure.replace("`", ""), 'text-anchor="end"'),
        f'<rect x="{LABEL_WIDTH}" y="{y}" width="{width:.1f}" height="{BAR_HEIGHT}" '
        f'fill="{colour}"/>',
        f'<path d="M{low:.1f} {middle}H{high:.1f}" stroke="#1f2328" stroke-width="1.5"/>',
        _text(round(high) + 8, middle + 4, figure(row.median)),
    ]


def _text(x: int, y: int, content: str, attributes: str = "") -> str:
    return f'<text x="{x}" y="{y}" {attributes}>{escape(content)}</text>'

"""One SVG chart: a panel of bars for each workload that has peers."""

import math
from html import escape

from .measure import Table
from .report import HEADINGS, number
from .workloads import BY_NAME

PANELS_ACROSS = 3
PANEL_WIDTH = 330
LABEL_WIDTH = 90
BAR_WIDTH = 170
LINE_HEIGHT = 18
COLOURS = {"pinlane": "#0b6bcb", "floor": "#d5d9de"}
PEER_COLOUR = "#8a939e"


def panel(workload: str, table: Table) -> str:
    key = BY_NAME[workload].columns[0]
    more_is_better = key == "records_per_s"
    rows = [(name, row) for name, row in table.items() if row.runs]
    rows.sort(key=lambda pair: pair[1].median(key), reverse=more_is_better)
    scale = BAR_WIDTH / max(max(row.values(key)) for _, row in rows)
    note = f"{HEADINGS[key]}; {'more' if more_is_better else 'less'} is better"
    parts = [
        f'<text y="14"><tspan font-weight="bold">{workload}</tspan><tspan dx="8" fill="#555">{note}</tspan></text>'
    ]
    for line, (name, row) in enumerate(rows, 1):
        low = LABEL_WIDTH + scale * min(row.values(key))
        high = LABEL_WIDTH + scale * max(row.values(key))
        length = scale * row.median(key)
        label = name if len(name) <= 13 else f"…{name[-12:]}"
        parts.append(
            f'<g transform="translate(0 {6 + line * LINE_HEIGHT})"><title>{escape(name)}</title>'
            f'<text x="{LABEL_WIDTH - 6}" y="11" text-anchor="end">{escape(label)}</text>'
            f'<rect x="{LABEL_WIDTH}" width="{length:.1f}" height="14" fill="{COLOURS.get(row.client, PEER_COLOUR)}"/>'
            f'<path d="M{low:.1f} 7H{high:.1f}" stroke="#222"/>'
            f'<text x="{high + 5:.1f}" y="11">{number(row.median(key))}</text></g>'
        )
    return "\n".join(parts)


def chart(tables: dict[str, Table]) -> str:
    measured = {name: table for name, table in tables.items() if any(row.runs for row in table.values())}
    shown = {name: table for name, table in measured.items() if BY_NAME[name].others} or measured
    step = LINE_HEIGHT * (2 + max(map(len, shown.values()), default=0))
    width = 20 + PANEL_WIDTH * min(PANELS_ACROSS, len(shown))
    height = 20 + step * math.ceil(len(shown) / PANELS_ACROSS)
    panels = []
    for index, (workload, table) in enumerate(shown.items()):
        row, column = divmod(index, PANELS_ACROSS)
        corner = f"{10 + column * PANEL_WIDTH} {10 + row * step}"
        panels.append(f'<g transform="translate({corner})">{panel(workload, table)}</g>')
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" height="{height}" '
        'font-family="sans-serif" font-size="12" fill="#111">'
        "<title>Medians by client, with lines from the least to the greatest</title>"
        '<rect width="100%" height="100%" fill="#fff"/>'
    )
    return "\n".join([head, *panels, "</svg>\n"])

"""An SVG of each row's ratio to its best peer, on a logarithmic axis."""

from collections.abc import Iterator, Sequence
from html import escape
from math import log

from results import Row

WIDTH, LEFT, RIGHT, TOP, LINE = 860, 270, 700, 70, 24
TICKS = (0.25, 0.5, 1, 2, 4, 8, 16, 32, 64, 128)

# It has its own background, so it stays readable where a page's theme is not the system's.
STYLE = """
text { font-family: sans-serif; font-size: 13px; fill: #1f2328; }
.paper { fill: #fff; } .grid { stroke: #d8dee4; } .mark { stroke: #1f2328; stroke-width: 2; }
.met { fill: #0969da; } .short { fill: #bc4c00; }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3; }
  .paper { fill: #0d1117; } .grid { stroke: #30363d; } .mark { stroke: #e6edf3; }
  .met { fill: #4493f8; } .short { fill: #f0883e; }
}
"""


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(words)}</text>'


def upright(x: float, top: float, bottom: float, style: str) -> str:
    return f'<path class="{style}" d="M{x:.1f} {top:.0f}V{bottom:.0f}"/>'


def shapes(rows: Sequence[Row], bottom: int) -> Iterator[str]:
    values = [1, *(row.ratio or 1 for row in rows), *(row.target_ratio for row in rows)]
    low, high = min(0.5, *values) / 1.1, max(values) * 1.1

    def place(ratio: float) -> float:
        return LEFT + (RIGHT - LEFT) * log(ratio / low) / log(high / low)

    yield text(12, 24, "libtgraph's speed over the best peer's. A tick marks each row's target.")
    for tick in (tick for tick in TICKS if low <= tick <= high):
        yield upright(place(tick), TOP - 12, bottom, "mark" if tick == 1 else "grid")
        yield text(place(tick), TOP - 18, f"{tick:g}x", "middle")
    for i, row in enumerate(rows):
        assert row.ratio
        y = TOP + i * LINE
        start, end = sorted((place(1), place(row.ratio)))
        style = "met" if row.met else "short"
        yield text(LEFT - 10, y + 12, row.name, "end")
        yield f'<path class="{style}" d="M{start:.1f} {y}H{end:.1f}v15H{start:.1f}z"/>'
        yield upright(place(row.target_ratio), y - 2, y + 17, "mark")
        yield text(RIGHT + 55, y + 12, f"{row.ratio:.2f}x", "end")
        yield text(RIGHT + 65, y + 12, "met" if row.met else "behind" if row.ratio < 1 else "short")


def chart(rows: Sequence[Row]) -> str:
    compared = [row for row in rows if row.peers and row.ratio]
    bottom = TOP + len(compared) * LINE
    size = f'width="{WIDTH}" height="{bottom + 12}"'
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {WIDTH} {bottom + 12}">',
        f"<style>{STYLE}</style>",
        f'<rect class="paper" {size}/>',
        *shapes(compared, bottom),
        "</svg>\n",
    ]
    return "\n".join(parts)

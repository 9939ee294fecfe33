"""An SVG chart of each operation's own and accumulated error, in execution order."""

import math
from collections.abc import Iterator, Mapping, Sequence

from nncli.checking.comparison import Judgement, Row
from nncli.checking.comparison.models import SharedTensor
from nncli.report.page.drawing import text

Measured = Row | SharedTensor

WIDTH, HEIGHT = 1000, 416
LEFT, RIGHT = 80, 990
# An SQNR that is not finite has no place on the scale, so it goes in a band above or below it.
UNBOUNDED_Y, TOP, BOTTOM, IDENTICAL_Y = 72, 96, 332, 356
BAND = 20
MOST_TICKS = 10
MARK_Y, MARK_LINE = 39, 16  # each mark's label has a line of its own


def number_of(result: Measured) -> str:
    """The operation's index, after that of its subgraph if it is in one."""
    return f"{result.subgraph}:{result.index}" if result.subgraph else str(result.index)


def is_untested(result: Measured) -> bool:
    return isinstance(result, Row) and result.is_untested


def own_text(result: Measured) -> str:
    return "ran on the reference" if is_untested(result) else sqnr_text(result.own)


def sqnr_text(difference: Judgement | None) -> str:
    if difference is None:
        return "not measured"
    return f"{difference.sqnr:.1f} dB" if difference.differing else "identical"


def draw_chart(results: Sequence[Measured], marks: Mapping[str, int]) -> str:
    """`marks` has a label for up to two positions, each of which gets a vertical line."""
    if not results:
        return "<p>No operation's result was compared, so there is nothing to plot.</p>"
    chart = _Chart(results)
    shapes = [*chart.axes(), *chart.legend(), *chart.points()]
    for line, (mark, position) in enumerate(marks.items()):
        label = f"{mark}: operation {number_of(results[position])}"
        shapes += chart.marker(position, label, MARK_Y + MARK_LINE * line)
    start = f'<svg viewBox="0 0 {WIDTH} {HEIGHT}" aria-label="The error of each operation">'
    return "\n".join([start, *shapes, *chart.links(), "</svg>"])


class _Chart:
    def __init__(self, results: Sequence[Measured]) -> None:
        self._results = results
        self._column = (RIGHT - LEFT) / len(results)
        measured = (d.sqnr for r in results for d in (r.own, r.accumulated) if d)
        finite = list(filter(math.isfinite, measured)) or [0.0, 60.0]
        step = 10 * max(1, math.ceil((max(finite) - min(finite)) / MOST_TICKS / 10))
        low = math.floor(min(finite) / step) * step
        high = math.floor(max(finite) / step + 1) * step
        self._ticks = range(low, high + 1, step)

    def _x(self, position: int) -> float:
        return round(LEFT + (position + 0.5) * self._column, 1)

    def _y(self, sqnr: float) -> float:
        if not math.isfinite(sqnr):
            return IDENTICAL_Y if sqnr > 0 else UNBOUNDED_Y
        low, high = self._ticks[0], self._ticks[-1]
        return round(TOP + (sqnr - low) / (high - low) * (BOTTOM - TOP), 1)

    def axes(self) -> Iterator[str]:
        for y, name in ((UNBOUNDED_Y, "−∞ dB"), (IDENTICAL_Y, "identical")):
            size = f'width="{RIGHT - LEFT}" height="{BAND}"'
            yield f'<rect class="band" x="{LEFT}" y="{y - BAND / 2}" {size}/>'
            yield _label(LEFT - 8, y + 4, name, "end")
        for tick in self._ticks:
            level = self._y(tick)
            yield f'<line class="grid" x1="{LEFT}" x2="{RIGHT}" y1="{level}" y2="{level}"/>'
            yield _label(LEFT - 8, level + 4, f"{tick} dB", "end")
        for position in range(0, len(self._results), math.ceil(len(self._results) / MOST_TICKS)):
            number = number_of(self._results[position])
            yield _label(self._x(position), IDENTICAL_Y + 28, number, "middle")
        yield _label((LEFT + RIGHT) / 2, HEIGHT - 10, "operation, in execution order", "middle")

    def legend(self) -> Iterator[str]:
        yield f'<path class="accumulated" d="M{LEFT} 12h24"/>'
        yield _label(LEFT + 32, 16, "accumulated error")
        yield f'<circle class="own" cx="{LEFT + 180}" cy="12" r="3"/>'
        yield _label(LEFT + 192, 16, "own error")
        if any(d and d.mismatch for r in self._results for d in (r.own, r.accumulated)):
            yield f'<circle class="failed" cx="{LEFT + 290}" cy="12" r="5"/>'
            yield _label(LEFT + 302, 16, "beyond the tolerance")

    def points(self) -> Iterator[str]:
        line = [
            f"{self._x(position)} {self._y(result.accumulated.sqnr)}"
            for position, result in enumerate(self._results)
            if result.accumulated
        ]
        if line:  # the first point is given twice, so that a single one shows as a dot
            yield f'<path id="accumulated" class="accumulated" d="M{line[0]}L{"L".join(line)}"/>'
        radius = round(min(3.0, max(1.2, self._column / 2)), 1)
        for position, result in enumerate(self._results):
            x = self._x(position)
            if result.own and not is_untested(result):
                y = self._y(result.own.sqnr)
                yield f'<circle id="own{position}" class="own" cx="{x}" cy="{y}" r="{radius}"/>'
            for difference in (result.own, result.accumulated):
                if difference and difference.mismatch:
                    y = self._y(difference.sqnr)
                    yield f'<circle class="failed" cx="{x}" cy="{y}" r="{radius + 2}"/>'

    def marker(self, position: int, label: str, y: int) -> Iterator[str]:
        x = self._x(position)
        top, bottom = y - 11, IDENTICAL_Y + BAND / 2
        yield f'<line class="marker" x1="{x}" x2="{x}" y1="{top}" y2="{bottom}"/>'
        anchor, offset = ("start", 6) if x < WIDTH / 2 else ("end", -6)
        yield _label(x + offset, y, label, anchor, "marker")

    def links(self) -> Iterator[str]:
        """An invisible column for each result, with a tooltip and a link to its row."""
        size = f'width="{self._column:.2f}" height="{IDENTICAL_Y - UNBOUNDED_Y + BAND}"'
        for position, result in enumerate(self._results):
            errors = f"own: {own_text(result)}; accumulated: {sqnr_text(result.accumulated)}"
            corner = f'x="{LEFT + position * self._column:.2f}" y="{UNBOUNDED_Y - BAND / 2}"'
            tooltip = f"<title>{text(str(result))}\n{errors}</title>"
            yield f'<a href="#row{position}">{tooltip}<rect {corner} {size}/></a>'


def _label(x: float, y: float, words: str, anchor: str = "start", style: str = "") -> str:
    return f'<text class="{style}" x="{x:g}" y="{y:g}" text-anchor="{anchor}">{text(words)}</text>'

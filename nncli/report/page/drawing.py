"""The graphs as SVG: the main one, and beside it a column of the others."""

import html
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from nncli.errors import shortened
from nncli.report.lines import escape
from nncli.report.page.content import Card, Panel
from nncli.report.page.layout import Edge, Layout, Point, lay_out
from nncli.report.page.placement import CardRefusal

# A card's text is monospaced, so that its size is known without a browser.
COLUMNS = 36
CARD_WIDTH = 256
INSET = 9
BAND = 24  # the height of the title
LINE = 15
REASON_LINES = 3
MOST_OBJECTIONS = 2
PADDING = 24  # inside a panel
PANEL_TITLE = 34
PANEL_GAP = 24


class _Line(NamedTuple):
    """A line of a card, below its title."""

    words: str
    style: str = ""  # its CSS class
    link: str = ""  # the id that a click on it goes to


def text(string: str) -> str:
    """Escapes text from a model for HTML."""
    return html.escape(escape(string))


def draw(panels: Sequence[Panel], colours: Mapping[str, str]) -> Iterator[str]:
    """`colours` has each device's CSS class."""
    left = top = 0.0
    titles = {card.id: _title(card) for panel in panels for card in panel.cards}
    titles |= {panel.id: panel.title for panel in panels}
    for panel in panels:
        lines = {card.id: _lines(card, titles) for card in panel.cards}
        sizes = {card: Point(CARD_WIDTH, _height(len(found))) for card, found in lines.items()}
        layout = lay_out(sizes, panel.edges)
        width = max(layout.size.x, CARD_WIDTH) + 2 * PADDING
        height = layout.size.y + 2 * PADDING + PANEL_TITLE

        yield f'<g class="panel" transform="translate({left:.0f} {top:.0f})">'
        yield f'<rect id="{panel.id}" class="frame" width="{width:.0f}" height="{height:.0f}"/>'
        yield f'<text class="caption" x="{PADDING}" y="{PADDING + 3}">{_cut(panel.title)}</text>'
        for caller in panel.callers[:1]:
            yield (
                f'<text class="jump" data-goto="{caller}" x="{PADDING}" y="{PADDING + 3 + LINE}">'
                f"↑ run by {_cut(titles[caller])}</text>"
            )
        yield f'<g transform="translate({PADDING} {PADDING + PANEL_TITLE})">'
        yield from (_edge(edge, layout, sizes) for edge in panel.edges)
        for card in panel.cards:
            yield _card(card, lines[card.id], layout.corners[card.id], colours.get(card.device, ""))
        # These come last, so that no card covers one.
        yield from (_flag(card, layout.corners[card.id]) for card in panel.cards if _shown(card))
        yield "</g></g>"
        if panel is panels[0]:
            left = width + PANEL_GAP
        else:
            top += height + PANEL_GAP


def _height(lines: int) -> int:
    return BAND + (LINE * lines + 8 if lines else 0)


def _cut(string: str, columns: int = COLUMNS) -> str:
    return html.escape(shortened(escape(string), columns))


def _title(card: Card) -> str:
    return f"{card.title} {card.name}" if card.index is None else f"{card.index} {card.title}"


def _shown(card: Card) -> list[CardRefusal]:
    return [objection for objection in card.objections if objection.is_drawn]


def _lines(card: Card, titles: Mapping[str, str]) -> list[_Line]:
    lines = [_Line(card.name, "name")] if card.name and card.index is not None else []
    lines += map(_Line, card.summary)
    lines += [_Line(f"→ {titles[branch]}", "jump", branch) for branch in card.branches]
    if card.device:
        lines.append(_Line(f"partition {card.partition} on {card.device}", "device"))
    for objection in _shown(card)[:MOST_OBJECTIONS]:
        reason = escape(f"✕ {objection.source}: {objection.reason}")
        wrapped = textwrap.wrap(reason, COLUMNS, max_lines=REASON_LINES, placeholder=" …")
        lines += [_Line(line, "refusal") for line in wrapped]
    if (rest := len(_shown(card)) - MOST_OBJECTIONS) > 0:
        lines.append(_Line(f"✕ and {rest} more", "refusal"))
    return lines


def _card(card: Card, lines: list[_Line], corner: Point, colour: str) -> str:
    is_edge = card.index is None
    classes = f"card {colour}{' terminal' * is_edge}{' refused' * bool(_shown(card))}"
    size = f'width="{CARD_WIDTH}" height="{_height(len(lines))}"'
    body = "".join(_line(line, BAND + LINE * row) for row, line in enumerate(lines, 1))
    title = _cut(_title(card), COLUMNS - 3)
    # The inner <svg> clips characters that are wider than their column.
    return (
        f'<g class="{classes}" transform="translate({corner.x:.1f} {corner.y:.1f})">'
        f'<rect class="body" {size}/><rect class="band" width="{CARD_WIDTH}" height="{BAND}"/>'
        f'<svg {size}><text class="title" x="{INSET}" y="16">{title}</text>{body}</svg>'
        f'<rect id="{card.id}" class="outline" {size}/></g>'
    )


def _line(line: _Line, y: int) -> str:
    link = line.link and f' data-goto="{line.link}"'
    return f'<text class="{line.style}"{link} x="{INSET}" y="{y}">{_cut(line.words)}</text>'


def _flag(card: Card, corner: Point) -> str:
    """The mark beside a refused card, for when its text is too small to read."""
    place = f"M{corner.x:.1f} {corner.y:.1f}v{2 * BAND}"
    return f'<path class="flag" data-goto="{card.id}" d="{place}"/>'


def _edge(edge: Edge, layout: Layout, sizes: Mapping[str, Point]) -> str:
    source, target = edge
    curve = layout.curves.get(edge) or _around(edge, layout, sizes)
    start, *rest = (f"{point.x:.1f} {point.y:.1f}" for point in curve)
    style = "edge" if edge in layout.curves else "edge far"
    return (
        f'<path class="{style}" data-from="{source}" data-to="{target}" '
        f'd="M{start}C{" ".join(rest)}"/>'
    )


def _around(edge: Edge, layout: Layout, sizes: Mapping[str, Point]) -> list[Point]:
    """Routes an edge from the right side of one card to that of another, along the right margin."""
    start, end = (Point(layout.corners[c].x + sizes[c].x, layout.corners[c].y + BAND) for c in edge)
    margin = layout.size.x + PADDING * 0.7
    leave, arrive = Point(margin, start.y), Point(margin, end.y)
    return [start, leave, leave, leave, leave, arrive, arrive, arrive, arrive, end]

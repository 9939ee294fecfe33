"""The terminal, on which text from a model always stays text.

A string that is printed, or put in a table, is never read as markup, and its control characters
(line breaks too) are written out as escapes. Use `text` to add a style.
"""

from collections.abc import Iterable
from typing import Any

from rich.console import Console, ConsoleOptions, RenderableType
from rich.padding import Padding
from rich.segment import Segment
from rich.table import Column, Table
from rich.text import Text

from nncli.report.lines import BAD, CAUTION, FAINT, GOOD, HEADING, NAME, Lines, Piece, escape

__all__ = [
    "BAD",
    "CAUTION",
    "FAINT",
    "GOOD",
    "HEADING",
    "NAME",
    "Piece",
    "Terminal",
    "escape",
    "text",
]

HANG = 4  # how much further the rest of a wrapped line is indented


def text(*pieces: Piece) -> Text:
    """One line of pieces, such as `text(("error", BAD), ": ", message)`."""
    line = Text()
    for piece in pieces:
        if isinstance(piece, tuple):
            line.append(escape(piece[0]), piece[1])
        else:
            line.append(escape(piece) if isinstance(piece, str) else piece)
    return line


class Terminal(Console, Lines):
    def __init__(self, stderr: bool = False) -> None:
        super().__init__(stderr=stderr, markup=False, emoji=False, highlight=False)

    def render_str(self, text: str, **details: Any) -> Text:
        return super().render_str(escape(text), **details)

    def render(
        self, renderable: RenderableType, options: ConsoleOptions | None = None
    ) -> Iterable[Segment]:
        """Escapes control characters as a last defence, in case a `Text` was not made by `text`."""
        for segment in super().render(renderable, options):
            if segment.control or segment.text.isprintable():
                yield segment
            else:
                yield Segment("\n".join(map(escape, segment.text.split("\n"))), segment.style)

    def line_of(self, *pieces: Piece, indent: int = 0) -> None:
        if not self.is_terminal:
            super().line_of(*pieces, indent=indent)
            return
        line, room = text(*pieces), self.width - indent
        parts = [line] if line.cell_len <= room else line.wrap(self, max(room - HANG, HANG))
        for position, part in enumerate(parts):
            part.rstrip()
            self.print(text(" " * (indent + HANG * bool(position)), part), soft_wrap=True)

    def table(self, headers: Iterable[str], rows: Iterable[Iterable[Piece]]) -> None:
        """Prints a table. A header that starts with ">" is of a column aligned to the right.

        One that starts with "=" is of names to copy, which are folded only past half the width.
        """
        headers = list(headers)
        columns = [
            Column(h.lstrip(">="), justify="right" if h[:1] == ">" else "left", overflow="fold")
            for h in headers
        ]
        has_headers = any(column.header for column in columns)
        table = Table(
            *columns, box=None, pad_edge=False, show_header=has_headers, header_style=FAINT
        )
        for row in rows:
            table.add_row(*map(text, row))
        for header, column in zip(headers, columns, strict=True):
            if header.startswith("="):
                column.no_wrap = all(len(str(cell)) <= self.width // 2 for cell in column.cells)
        indented = Padding(table, (0, 0, 0, 2), expand=False)
        for segments in self.render_lines(indented, pad=False):
            line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
            line.rstrip()
            self.print(line, soft_wrap=True)

"""Plain-text reports that need no terminal library. `Terminal` adds styles and tables."""

import re
import shutil
import sys
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from rich.text import Text

GOOD, BAD, CAUTION, FAINT, NAME, HEADING = "green", "bold red", "yellow", "dim", "cyan", "bold"

# Control codes, lone surrogates, and the marks that break lines or reverse their direction.
_UNSAFE = re.compile("[\0-\x1f\x7f-\x9f\ud800-\udfff\u2028-\u202e\u2066-\u2069]")

Piece: TypeAlias = "str | tuple[str, str] | Text"  # plain, with its style, or already styled


def escape(string: str) -> str:
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], string)


class Lines:
    """Plain lines on stdout. They are never wrapped, so that a log can be searched."""

    stderr = False

    @property
    def width(self) -> int:
        return shutil.get_terminal_size().columns

    def line(self) -> None:
        self.line_of()

    def line_of(self, *pieces: Piece, indent: int = 0) -> None:
        plain = "".join(piece[0] if isinstance(piece, tuple) else str(piece) for piece in pieces)
        file = sys.stderr if self.stderr else sys.stdout
        print(" " * indent + escape(plain), file=file, flush=True)

    def heading(self, title: str, remark: str = "") -> None:
        self.line()
        self.line_of((title, HEADING), (f"  {remark}" if remark else "", FAINT))

    def rest(self, count: int) -> None:
        """Says how many rows were left out, if any were."""
        if count > 0:
            self.line_of((f"and {count:,} more; --json lists them all", FAINT), indent=2)

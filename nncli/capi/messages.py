"""What the library says on stderr. A C program has no other way to learn a failure's reason."""

import sys
import warnings
from contextlib import suppress
from typing import Any

from nncli.errors import NnapiError, NnapiWarning, OptionFix


def show_error(function: str, error: NnapiError) -> None:
    is_useful = error.fix and not isinstance(error.fix, OptionFix)
    fix = f"\n  fix: {error.fix}" if is_useful else ""
    _show(f"{function}: {error.code.name}: {error}{fix}")


def show_warning(message: str) -> None:
    _show(f"warning: {message}")


def show_runtime_warnings() -> None:
    """Gives nncli's warnings the same form. Those of a Python host stay as they are."""
    show_other = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *more: Any, **named: Any) -> None:
        if issubclass(category, NnapiWarning):
            show_warning(str(message))
        else:
            show_other(message, category, *more, **named)

    warnings.showwarning = show


def _show(message: str) -> None:
    shown = "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in message)
    with suppress(AttributeError, OSError, ValueError):  # the program has closed its stderr
        sys.stderr.write(f"nncli: {shown}\n")
        sys.stderr.flush()

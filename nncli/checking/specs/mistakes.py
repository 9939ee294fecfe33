"""Reporting a mistake at the line of the spec that made it."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from traceback import walk_stack, walk_tb

from nncli.errors import BadData, NnapiError, suggest

SPEC_MODULE = "__main__"  # a spec is a script
SPEC_MARK = "__nncli_spec__"  # set in a spec's globals, to tell its stack frames from a library's


class SpecMistake(BadData):
    def __init__(self, message: str, fix: str = "", line: int | None = None) -> None:
        super().__init__(message, fix)
        self.line = line


def current_line() -> int | None:
    """The line of the spec that is being executed."""
    frames = walk_stack(inspect.currentframe())
    return next((line for frame, line in frames if SPEC_MARK in frame.f_globals), None)


@contextmanager
def blamed_on(line: int | None) -> Iterator[None]:
    """Reports any exception as a mistake at `line`, unless a more precise line is known."""
    try:
        yield
    except SpecMistake as mistake:
        mistake.line = mistake.line or _innermost_line(mistake) or line
        raise
    except SyntaxError as error:
        raise SpecMistake(f"syntax error: {error.msg}", line=error.lineno) from error
    except NnapiError as error:
        raise SpecMistake(error.message, error.fix, _innermost_line(error) or line) from error
    except (Exception, SystemExit) as error:
        message = f"{type(error).__name__}: {error}"
        raise SpecMistake(message, _spelling(error), _innermost_line(error) or line) from error


def _innermost_line(error: BaseException) -> int | None:
    lines = [line for frame, line in walk_tb(error.__traceback__) if SPEC_MARK in frame.f_globals]
    return lines[-1] if lines else None


def _spelling(error: BaseException) -> str:
    if isinstance(error, AttributeError) and error.name:
        return suggest(error.name, dir(error.obj))
    if isinstance(error, NameError) and error.name:
        frame, _ = list(walk_tb(error.__traceback__))[-1]
        return suggest(error.name, [*frame.f_globals, *frame.f_locals])
    return ""

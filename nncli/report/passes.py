"""The compiler's program after each pass, for `compile --print-passes`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from nncli.compiler.ir.layers import Program
from nncli.compiler.ir.printer import program_text
from nncli.compiler.pipeline import observing
from nncli.compiler.targets.target import Target
from nncli.errors import warn


@contextmanager
def printing_passes() -> Iterator[None]:
    last = None

    def show(name: str, target: Target, program: Program) -> None:
        nonlocal last
        text = program_text(program)
        body = ": unchanged" if text == last else f"\n{text}\n"
        print(f"# after {name} ({target.isa}){body}", file=sys.stderr)
        last = text

    with observing(show):
        yield
    if last is None:
        warn("nothing was compiled for cpu-jit, so there are no passes to print")

"""Errors, warnings and lists of problems."""

import re
from collections import defaultdict
from collections.abc import Sequence

from nncli.errors import NnapiError, Problem, ProblemsFound
from nncli.report.lines import Lines
from nncli.report.terminal import BAD, CAUTION, FAINT, GOOD, NAME, Terminal
from nncli.report.wording import listed

MOST_PROBLEMS = 50  # how many different problems are shown


def show_error(error: NnapiError) -> None:
    terminal = Terminal(stderr=True)
    terminal.line_of(("error", BAD), (f" ({error.code.name})", FAINT), f": {error.message}")
    if isinstance(error, ProblemsFound):
        show_problems(terminal, error.problems)
    show_fix(terminal, error.fix)


def show_warning(message: str) -> None:
    Terminal(stderr=True).line_of(("warning", CAUTION), f": {message}")


def show_fix(terminal: Lines, fix: str, indent: int = 0) -> None:
    if fix:
        terminal.line_of(("fix", GOOD), f": {fix}", indent=indent)


def show_command(command: str) -> None:
    """Breaks lines only where a shell allows it, so that the command can be copied."""
    output, lines = Lines(), [" "]
    for word in re.findall(r"(?:--\S+ (?!--))?(?:'[^']*'|\S)+", command):
        if lines[-1].strip() and len(f"{lines[-1]} {word} \\") > output.width:
            lines[-1:] = [f"{lines[-1]} \\", "   "]
        lines[-1] += f" {word}"
    for line in lines:
        output.line_of(line)


def show_problems(terminal: Terminal, problems: Sequence[Problem]) -> None:
    """Shows each problem once, and lists the other places that have the same one."""
    alike = defaultdict(list)
    for problem in problems:
        alike[problem.message, problem.fix].append(problem)
    kinds = list(alike.values())
    for first, *others in kinds[:MOST_PROBLEMS]:
        terminal.line_of((first.place, NAME), f": {first.message}", indent=2)
        if others:
            places = listed((other.short_place for other in others), most=5)
            terminal.line_of((f"also {places}", FAINT), indent=4)
        show_fix(terminal, first.fix, indent=4)
    terminal.rest(sum(map(len, kinds[MOST_PROBLEMS:])))

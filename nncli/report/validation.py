"""The report of `nncli validate`."""

from collections import Counter
from pathlib import Path

from nncli.graph import Validation
from nncli.model import level_name
from nncli.report.messages import show_problems
from nncli.report.terminal import BAD, CAUTION, FAINT, GOOD, HEADING, Terminal
from nncli.report.wording import counted, listed, tallied


def show_validation(path: Path, validation: Validation) -> None:
    terminal = Terminal()
    name, level = (str(path), HEADING), validation.feature_level
    problems = counted(len(validation.problems), "problem")
    if level is None:
        terminal.line_of(name, ": ", ("invalid", BAD), f", {problems} (BAD_DATA)")
    elif foreign := validation.not_nnapi:
        operations = validation.model.operation_count
        amount = f"{len(foreign):,} of {counted(operations, 'operation')}"
        verdict = f"{amount} {'is' if len(foreign) == 1 else 'are'} not NNAPI"
        style = BAD if validation.problems else CAUTION
        terminal.line_of(name, ": ", (verdict, style), ", so NNAPI cannot run it as it is")
        types = Counter(place.type.rpartition(":")[2] for place in foreign)
        terminal.line_of(("not NNAPI: ", FAINT), tallied(dict(types.most_common()), 8), indent=2)
        terminal.line_of(f"with its extensions, it is valid from {level_name(level)}", indent=2)
        _show_needs(terminal, validation)
    elif validation.problems:
        terminal.line_of(name, ": ", (f"needs {level_name(level)}", BAD), f", {problems}")
    else:
        terminal.line_of(name, ": ", ("valid", GOOD), f" from {level_name(level)}")
        _show_needs(terminal, validation)
    show_problems(terminal, validation.problems)


def _show_needs(terminal: Terminal, validation: Validation) -> None:
    if validation.feature_level != 1:
        terminal.line_of(("set by ", FAINT), validation.level_set_by, indent=2)
    if extensions := validation.model.used_extensions():
        terminal.line_of(("needs a device that offers ", FAINT), listed(extensions), indent=2)

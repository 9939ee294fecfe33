"""Writes docs/operations.md from the declarations: python -m tests.docs.operations_page"""

from nncli.model import android_release, level_name
from nncli.ops import standard_operations
from nncli.ops.manual import entry
from tests import ROOT

PAGE = ROOT / "docs" / "operations.md"
INTRODUCTION = """\
# Operations

NNAPI's {count} operations, as `nncli ops NAME` shows them. This page is generated from their
declarations: after changing one, run `python -m tests.docs.operations_page`.

In a signature, `(a | b)` are alternatives, `[, a]` may be left off, and `a...` repeats. A single
capital letter is a type variable: each row of the types table is one permitted combination. A
default is used if a trailing argument is left off, or if the Python builder is not given
the argument. Images are NHWC unless `nchw` is true. Levels are NNAPI feature levels; an operand of
unknown rank needs level 3 in any operation.
"""


def table(headers, rows):
    lines = [headers, ["---"] * len(headers), *rows]
    return "\n".join("| " + " | ".join(map(cell, line)) + " |" for line in lines)


def cell(value):
    return str(value).replace("|", "\\|")


def section(operation):
    arguments = [(f"`{a.name}`", a) for a in operation.inputs]
    arguments += [(f"`{a.name}` (output)", a) for a in operation.outputs]
    parts = [
        f"## {operation.name}",
        *operation.description,
        f"Code {operation.code}, from {level_name(operation.feature_level)}.",
        f"```text\n{operation.synopsis}\n```",
        table(
            ["Argument", "Type", "Notes"], [[n, a.type, "; ".join(a.notes)] for n, a in arguments]
        ),
    ]
    if variables := list(operation.types[0].types):
        rows = [[*row.types.values(), row.feature_level] for row in operation.types]
        parts.append(table([*variables, "Level"], rows))
    if operation.rules:
        parts.append("\n".join(f"- {rule}" for rule in operation.rules))
    return "\n\n".join(parts)


def page():
    operations = [entry(declaration) for _, declaration in sorted(standard_operations().items())]
    by_level = {}
    for operation in sorted(operations, key=lambda operation: operation.feature_level):
        link = f"[{operation.name}](#{operation.name.lower()})"
        by_level.setdefault(operation.feature_level, []).append(link)
    rows = [[n, android_release(n), ", ".join(links)] for n, links in by_level.items()]
    index = table(["Level", "Android", "Introduces"], rows)
    introduction = INTRODUCTION.format(count=len(operations))
    return "\n\n".join([introduction.rstrip(), index, *map(section, operations)]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")

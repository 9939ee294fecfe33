"""A program as text, for people to read. docs/compiler.md explains it."""

from __future__ import annotations

from collections import Counter
from dataclasses import fields

import numpy as np

from nncli.compiler.ir.formulas import Expression, Formula
from nncli.compiler.ir.layers import Jump, Label, Layer, Measure, Program, Requantization
from nncli.compiler.ir.tiled import Requantizer
from nncli.compiler.ir.views import Buffer, View
from nncli.model.extents import is_fixed

SYMBOLS = {
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "divide": "/",
    "shift_left": "<<",
    "shift_right": ">>",
    "and": "&",
    "or": "|",
    "less": "<",
    "greater": ">",
    "equal": "==",
}


def program_text(program: Program) -> str:
    return _Printer().text(program)


def formula_text(formula: Formula) -> str:
    """`(x0, x1) -> result`. A value that is used more than once is named first."""
    counts: Counter[Expression] = Counter()
    formula.fold([None] * len(formula.parameters), lambda node, _: counts.update(node.operands))
    definitions: list[str] = []

    def visit(node: Expression, operands: list[str]) -> str:
        text = _operation_text(node, operands)
        if counts[node] < 2 or not operands:
            return text
        definitions.append(f"v{len(definitions)} = {text}")
        return f"v{len(definitions) - 1}"

    names = [f"x{number}" for number in range(len(formula.parameters))]
    result = formula.fold(names, visit)
    return f"({', '.join(names)}) -> {'; '.join([*definitions, result])}"


def _operation_text(node: Expression, operands: list[str]) -> str:
    if not is_fixed(node.attribute):
        return f"({node.attribute})"
    if node.operation == "constant":
        return f"{node.attribute:.7g}" if node.dtype.kind == "f" else str(int(node.attribute))
    if node.operation in SYMBOLS:
        return "(" + f" {SYMBOLS[node.operation]} ".join(operands) + ")"
    if node.operation == "call":
        name = node.attribute.name
    else:
        name = node.dtype.name if node.operation == "convert" else node.operation
    return f"{name}({', '.join(operands)})"


class _Printer:
    def __init__(self) -> None:
        self._buffers: dict[Buffer, str] = {}
        self._labels: dict[Label | None, str] = {None: "failure"}

    def text(self, program: Program) -> str:
        for view in program.inputs + program.outputs:
            self._view(view)
        lines = []
        for step in program.steps:
            if isinstance(step, Layer):
                lines += self._layer(step)
            elif isinstance(step, Jump):
                unless = f" unless {self._view(step.unless)}" if step.unless else ""
                lines.append(f"jump to {self._label(step.label)}{unless}")
            elif isinstance(step, Measure):
                lines.append(f"{list(step.symbols)} = {self._view(step.values)}")
            else:
                lines.append(f"{self._label(step)}:")
        declarations = [
            f"{buffer.role.value} {name}: {buffer.size} × {buffer.element}"
            for buffer, name in self._buffers.items()
        ]
        assumptions = (f"assume {assumption}" for assumption in program.assumptions)
        return "\n".join([*assumptions, *declarations, "", *lines])

    def _layer(self, layer: Layer) -> list[str]:
        lines = [f"{self._view(layer.output)} = {type(layer).__name__}"]
        for field in fields(layer):
            value = getattr(layer, field.name)
            if field.name == "body":
                lines += [f"    {line}" for inner in value for line in self._layer(inner)]
            elif field.name == "when" and value == 1:
                continue
            elif field.name not in ("output", "origins") and (text := self._field(value)):
                lines.append(f"    {field.name}: {text}")
        return lines

    def _field(self, value: object) -> str:
        match value:
            case None | ():
                return ""
            case View():
                return self._view(value)
            case Formula():
                return "" if value.is_identity else formula_text(value)
            case Requantization():
                return f"{np.size(value.multiplier[0])} multiplier(s), {value.low} to {value.high}"
            case Requantizer():
                formula = formula_text(value.formula)
                return f"{formula} - {value.offset}, {value.low} to {value.high}"
            case Buffer():
                return self._name(value)
            case (View() | Buffer(), *_):
                return ", ".join(map(self._field, value))
        return str(value)

    def _view(self, view: View) -> str:
        name = self._name(view.buffer)
        strides = "" if view.is_dense else f" by {list(view.strides)}"
        return f"{name}{list(view.shape)}{strides}" + (f" at {view.offset}" if view.offset else "")

    def _name(self, buffer: Buffer) -> str:
        return self._buffers.setdefault(buffer, f"%{len(self._buffers)}")

    def _label(self, label: Label | None) -> str:
        return self._labels.setdefault(label, f"label{len(self._labels)}")

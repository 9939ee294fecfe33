"""A case as a spec file, which both `nncli test` and Android's own generator take."""

import json
import math
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from nncli.checking.case import Case
from nncli.errors import BadData
from nncli.files import PathLike, write_atomically
from nncli.model import (
    TENSOR_INT64,
    Array,
    ExtensionCode,
    Graph,
    Lifetime,
    Operand,
    OperandType,
    known_dtype,
    readable_type,
)

WIDTH = 100
# Python looks for an encoding in the first two lines, so a caller's comment must come later.
HEADER = "# A test spec for Android's Neural Networks API. Run it with `nncli test`.\n#\n"
CLASSES = {
    Lifetime.SUBGRAPH_INPUT: "Input",
    Lifetime.SUBGRAPH_OUTPUT: "Output",
    Lifetime.TEMPORARY_VARIABLE: "Internal",
}


def write_spec(case: Case, path: PathLike, comment: str = "") -> None:
    with write_atomically(path) as file:
        file.write(spec_text(case, comment).encode())


def spec_text(case: Case, comment: str = "") -> str:
    """A spec that expands to this one case. Its main inputs and outputs get their actual shapes."""
    for graph in case.model.graphs:
        unnamed = [o.type for o in graph.operands if o.type != TENSOR_INT64] + [
            o.type for o in graph.operations if not o.label
        ]
        if codes := [type for type in unnamed if isinstance(type, ExtensionCode)]:
            raise BadData(f"a spec needs a name for {codes[0]}, which the model does not hold")
    main = case.model.main
    values = dict(zip(main.inputs + main.outputs, [*case.inputs, *case.expected], strict=True))
    *subgraphs, _ = main.family()
    models = {graph: f"subgraph{number}" for number, graph in enumerate(subgraphs, 1)}
    sections = [_Section(graph, name, models).model() for graph, name in models.items()]
    section = _Section(main, "model", models, values)
    sections += [section.model(), section.example(case)]

    remarks = (line for paragraph in comment.splitlines() for line in _wrap(paragraph, "# ", "# "))
    header = HEADER + "".join(f"{line}\n" for line in remarks) if comment else HEADER[:-2]
    return "\n".join([header, *("\n".join(lines) + "\n" for lines in sections)])


class _Section:
    """The statements that declare one graph."""

    def __init__(
        self,
        graph: Graph,
        name: str,
        models: Mapping[Graph, str],
        values: Mapping[int, Array | None] | None = None,
    ) -> None:
        self._graph = graph
        self._name = name
        self._models = models
        self._values = values or {}
        self._prefix = f"{name}_" if graph in models else ""

    def model(self) -> Iterator[str]:
        graph, name = self._graph, self._name
        for index, operand in enumerate(graph.operands):
            if self._literal(operand) is None:
                yield from self._declaration(index, operand)
        yield f"{name} = Model()"
        yield from _wrap(f"{name}.IdentifyInputs({self._listed(graph.inputs)})")
        yield from _wrap(f"{name}.IdentifyOutputs({self._listed(graph.outputs)})")
        for operation in graph.operations:
            inputs, outputs = self._listed(operation.inputs), self._listed(operation.outputs)
            yield from _wrap(f'{name}.Operation("{operation.type_name}", {inputs}).To({outputs})')

    def example(self, case: Case) -> Iterator[str]:
        if case.exact:
            yield "Configuration.exact_quantized = True"
        if case.model.relaxed:
            yield "model.RelaxedExecution(True)"
        yield "example = Example({"
        for index, array in self._values.items():
            numbers = "[]" if array is None else _numbers(array)
            yield from _wrap(f"{self._variable(index)}: {numbers},", " " * 4, " " * 8)
        yield "})"
        yield "example.DisableLifeTimeVariation()"
        if case.expect_failure:
            yield "example.ExpectFailure()"
        if case.multinomial_tolerance:
            yield f"example.WithMultinomialDistributionTolerance({case.multinomial_tolerance})"

    def _declaration(self, index: int, operand: Operand) -> list[str]:
        kind = CLASSES.get(operand.lifetime, "Parameter")
        if (actual := self._values.get(index)) is not None:
            operand = replace(operand, shape=actual.shape or operand.shape)
        elif kind == "Output" and index in self._values:
            kind = "IgnoredOutput"
        name = json.dumps(operand.name or self._variable(index), ensure_ascii=False)
        # The name stays out of the wrapped text, where a line could break inside it.
        head, rest = f"{self._variable(index)} = {kind}({name}, ", _type(operand)
        if kind == "Parameter":
            rest += (
                ", None"
                if operand.omitted
                else f", {_numbers(operand.value(known_dtype(operand.type)))}"
            )
        if channels := operand.channels:
            scales = _numbers(np.array(channels.scales, np.float32))
            rest += f", extraParams=SymmPerChannelQuantParams({channels.axis}, {scales})"
        return _wrap(f"{rest})", head)

    def _variable(self, index: int) -> str:
        return f"{self._prefix}op{index}"

    def _listed(self, indexes: Iterable[int]) -> str:
        operands = self._graph.operands
        return ", ".join(self._literal(operands[i]) or self._variable(i) for i in indexes)

    def _literal(self, operand: Operand) -> str | None:
        """The source text for an operand that needs no declaration, or None if it needs one."""
        if operand.subgraph is not None:
            return self._models[operand.subgraph]
        is_implicit = operand.type in (OperandType.INT32, OperandType.FLOAT32, OperandType.BOOL)
        return (
            _number(operand.value().flat[0]) if is_implicit and operand.data is not None else None
        )


def _type(operand: Operand) -> str:
    parts = [
        f'"{readable_type(operand.type)}"',
        str([extent or 0 for extent in operand.shape or ()]),
    ]
    if operand.scale or operand.zero_point:
        parts += [_number(np.float32(operand.scale)), str(operand.zero_point)]
    return f"({', '.join(parts)})"


def _numbers(array: Array) -> str:
    return f"[{', '.join(map(_number, array.flat))}]"


def _number(value: np.generic) -> str:
    if not isinstance(value, np.floating):
        return str(value.item())
    if not math.isfinite(value):
        return f'float("{value}")'
    shortest = str(value)
    # A spec's numbers pass through float64 and float32, and each step rounds.
    return shortest if type(value)(np.float32(float(shortest))) == value else repr(float(value))


def _wrap(text: str, first: str = "", rest: str = " " * 4) -> list[str]:
    printable = "".join(c if c.isprintable() else "?" for c in text)
    return textwrap.wrap(
        printable,
        WIDTH,
        initial_indent=first,
        subsequent_indent=rest,
        break_long_words=False,
        break_on_hyphens=False,
    )

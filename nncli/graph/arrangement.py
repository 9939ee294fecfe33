"""Turning arguments that are given by name into NNAPI's positional lists of operands."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nncli.errors import suggest
from nncli.model import Graph, Lifetime, Operand, OperandType, Type, constant, tensor
from nncli.ops import Op, Violation
from nncli.ops.arguments import Argument, Choice, Many, Parameter
from nncli.ops.signature import Form, expected_type

Types = Mapping[str, Type]


def arrange_inputs(
    declaration: type[Op], positional: Sequence[Any], named: Mapping[str, Any]
) -> tuple[list[Operand], Types]:
    """The inputs of the shortest form that takes these arguments, and the type variables."""
    signature = declaration.signature
    for name in named:
        if name not in signature.arguments:
            fix = suggest(name, signature.arguments)
            raise Violation(f"has no argument {name}", fix, "known_argument")
    named = {
        name: value
        for name, value in named.items()
        if not _restates_default(signature.arguments[name], value)
    }
    by_length = sorted(signature.forms, key=lambda form: len(form.arguments))
    options = [pairs for form in by_length if (pairs := _pair(form, positional, named)) is not None]
    if not options:
        also = f" and {', '.join(sorted(named))}" if named else ""
        raise Violation(
            f"has no form with {len(positional)} tensors{also}",
            f"give parameters by name; `nncli ops {declaration.name}` shows the forms",
            "input_count",
        )
    pairs = min(options, key=lambda option: len(_missing(option)))
    if missing := _missing(pairs):
        raise Violation(f"needs a value for {', '.join(missing)}", rule="required")
    types = max((row.types for row in signature.rows), key=lambda types: _fit(pairs, types))
    return [_operand(argument, value, types) for argument, value in pairs], types


def _fit(pairs: list[tuple[Argument, Any]], types: Types) -> tuple[int, int, int]:
    """Scores how well these types fit the arguments.

    Matching operands count most. After that, plain values prefer types that are not quantized, and
    then types of their own kind.
    """
    operands = quantized = alike = 0
    for argument, value in pairs:
        type = expected_type(argument, types)
        if isinstance(value, Operand):
            operands += value.type == type
        elif isinstance(type, OperandType) and value is not None:
            quantized += type.is_quantized
            alike += np.asarray(value).dtype.kind == type.dtype.kind
    return operands, -quantized, alike


def _restates_default(argument: Argument, value: Any) -> bool:
    is_plain = isinstance(value, int | float)
    return isinstance(argument, Parameter) and is_plain and value == argument.default


def _pair(
    form: Form, positional: Sequence[Any], named: Mapping[str, Any]
) -> list[tuple[Argument, Any]] | None:
    if not named.keys() <= {argument.name for argument in form.arguments}:
        return None
    rest = list(positional)
    pairs: list[tuple[Argument, Any]] = []
    for argument in form.arguments:
        if argument.name in named:
            pairs.append((argument, named[argument.name]))
        elif isinstance(argument, Parameter):
            pairs.append((argument, argument.default))
        elif isinstance(argument, Many):
            pairs += [(argument, value) for value in rest]
            rest = []
        else:
            pairs.append((argument, rest.pop(0) if rest else None))
    return None if rest else pairs


def _missing(pairs: list[tuple[Argument, Any]]) -> list[str]:
    return [argument.name for argument, value in pairs if value is None and not argument.optional]


def _operand(argument: Argument, value: Any, types: Types) -> Operand:
    if isinstance(value, Operand):
        return value
    if isinstance(value, Graph):
        return Operand(OperandType.SUBGRAPH, (), Lifetime.SUBGRAPH, value.name, subgraph=value)
    type = expected_type(argument, types)
    if isinstance(argument, Choice) and isinstance(value, str):
        choices = argument.among.__members__
        if value not in choices:
            message = f"{argument.name} is {value}, but must be {argument.requirement()}"
            raise Violation(message, rule="range")
        value = choices[value]
    if value is not None and np.size(value):
        return constant(value, type)

    assert isinstance(type, OperandType)
    rank = argument.rank if isinstance(argument.rank, int) else 1
    shape = (None,) * rank if type.is_tensor else ()
    return Operand(type, shape, Lifetime.NO_VALUE, scale=float(type.is_quantized))


def default_outputs(
    declaration: type[Op], inputs: Sequence[Operand], types: Types, count: int, name: str
) -> list[Operand]:
    """Results of unknown shape, quantized like the first input of their type."""
    forms = [form for form in declaration.signature.output_forms if form.takes(count)]
    if not forms:
        raise Violation(f"cannot have {count} outputs", rule="output_count")
    branches = [operand.subgraph for operand in inputs if operand.subgraph is not None]
    outputs = []
    for position, argument in enumerate(forms[0].spread(count)):
        type = expected_type(argument, types)
        if type is None:  # IF and WHILE give what their last subgraph gives
            if not branches or position >= len(branches[-1].outputs):
                raise Violation(f"has no subgraph with {count} outputs", rule="output_count")
            like = branches[-1].operands[branches[-1].outputs[position]]
        elif argument.type is OperandType.TENSOR_INT32:  # indices and counts have no scale
            like = tensor(type)
        else:
            like = next((o for o in inputs if o.type == type and o.scale), tensor(type))
        outputs.append(
            tensor(
                like.type,
                scale=like.scale,
                zero_point=like.zero_point,
                name=f"{name}:{position}" if name and count > 1 else name,
                extension_params=like.extension_params,
            )
        )
    return outputs

"""Seeded inputs that suit the operations which read them."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np

from nncli.errors import BadData
from nncli.model import Array, Dims, ExtensionCode, Graph, OperandType
from nncli.ops import STANDARD, Catalog, Choice, Ints, Op, Trait, Unknown, Violation, has_trait
from nncli.ops.arguments import Argument, Parameter
from nncli.tensors.destination import Destination, input_destinations
from nncli.tensors.options import DEFAULTS, ReadOptions, Values
from nncli.tensors.values import stored_values

LARGEST_COUNT = 8  # of a loop's iterations, and of any integer with no other bound


def random_inputs(
    graph: Graph,
    catalog: Catalog = STANDARD,
    seed: int = 0,
    options: ReadOptions = DEFAULTS,
    given: Mapping[int, Array | None] | None = None,
) -> list[Array | None]:
    """Makes the inputs that are not `given` by position.

    An open extent is as small as the model and the given inputs allow. A parameter takes its
    default or its lowest value.
    """
    given = given or {}
    return [
        given[position]
        if position in given
        else _input(graph, position, dims, catalog, seed, options)
        for position, dims in enumerate(_least_shapes(graph, given))
    ]


def _least_shapes(graph: Graph, given: Mapping[int, Array | None]) -> list[Dims]:
    """If no size is found to suit the model, an open extent is 1, and the run reports why."""
    operands = list(graph.operands)
    for position, array in given.items():
        index = graph.inputs[position]
        if array is not None and operands[index].dims is None and array.size:
            operands[index] = replace(operands[index], shape=array.shape)
    shapes = [operands[index].shape for index in graph.inputs]
    is_open = any(None in (shape or ()) for n, shape in enumerate(shapes) if n not in given)
    if is_open and None not in shapes:
        from nncli.rewrite.fitting import Fitter

        fitted = Fitter(replace(graph, operands=tuple(operands))).smallest()
        if fitted:
            return fitted
    return [(1,) if shape is None else tuple(n or 1 for n in shape) for shape in shapes]


def _input(
    graph: Graph, position: int, dims: Dims, catalog: Catalog, seed: int, options: ReadOptions
) -> Array | None:
    destination = input_destinations(graph, catalog)[position]
    if math.prod(dims) * np.dtype(np.float32).itemsize > options.max_memory:
        raise BadData(
            f"{destination} ({destination.operand.describe()}) is too large to fill at random",
            "raise --max-memory",
        )
    rng = np.random.default_rng([seed % 2**64, position])
    uses = list(_uses(graph, graph.inputs[position], catalog))
    if uses and destination.operand.dims is None and all(argument.optional for _, argument in uses):
        return None  # how a model declares an input that is meant to be omitted
    if any(argument.name in ("boxes", "anchors") for _, argument in uses):
        corners = np.sort(rng.random(dims, np.float32))  # so that x1 ≤ x2 and y1 ≤ y2
        return stored_values(corners, destination, Values.REAL)
    parameter = next((argument for _, argument in uses if isinstance(argument, Parameter)), None)
    readers = [o for o in graph.operations if graph.inputs[position] in o.inputs]
    may_count = any(o.type == "WHILE" or isinstance(o.type, ExtensionCode) for o in readers)

    values: Array
    if parameter:
        values = np.full(dims, _parameter_value(parameter, destination))
    elif destination.dtype.kind == "b":
        values = rng.integers(0, 2, dims, np.uint8)
    elif destination.operand.quantized:
        bounds = np.iinfo(destination.dtype)
        values = rng.integers(bounds.min, bounds.max, dims, np.int32, endpoint=True)
    elif extents := _indexed_extents(uses):
        values = rng.integers(0, min(extents), dims, np.int32)
    elif destination.dtype.kind != "f" or (may_count and math.prod(dims) == 1):
        values = rng.integers(1, LARGEST_COUNT, dims, np.int32, endpoint=True)
    elif any(has_trait(operation.type, Trait.NEEDS_POSITIVE) for operation in readers):
        values = 1 - rng.random(dims, np.float32)
    else:
        values = 2 * rng.random(dims, np.float32) - 1
    return stored_values(np.asarray(values), destination, Values.STORED)


def _uses(graph: Graph, index: int, catalog: Catalog) -> Iterator[tuple[Op, Argument]]:
    """Finds the arguments that read an operand, directly or through casts and reshapes."""
    carriers = {index}
    for operation in graph.operations:
        if carriers.isdisjoint(operation.inputs):
            continue
        with suppress(Violation):
            op = catalog.bind(graph, operation)
            yield from ((op, argument) for argument, i in op.input_indexes if i in carriers)
        moves = any(has_trait(operation.type, each) for each in (Trait.CASTS, Trait.REARRANGES))
        if moves and operation.inputs[0] in carriers:
            results = zip(operation.outputs, graph.select(operation.outputs), strict=True)
            carriers.update(i for i, o in results if o.type is OperandType.TENSOR_INT32)


def _indexed_extents(uses: list[tuple[Op, Argument]]) -> list[int]:
    extents = []
    for op, argument in uses:
        try:
            if argument.name == "indices":  # of GATHER or EMBEDDING_LOOKUP
                extents.append(op.x.extent(getattr(op, "axis", 0)))
            elif argument.name == "batches":  # of the operations on boxes, which want them sorted
                extents.append(1)
        except (Unknown, Violation):
            extents.append(1)
    return extents


def _parameter_value(parameter: Parameter, destination: Destination) -> float:
    if isinstance(parameter, Ints):
        raise BadData(
            f"{destination} is an operation's {parameter.name}, which cannot be chosen at random",
            f"add --input {destination.name}=VALUES",
        )
    choices = list(parameter.among) if isinstance(parameter, Choice) else []
    usual = (1, 0) if destination.dtype.kind == "f" else (0, 1)
    candidates = (parameter.default, *choices, *usual, parameter.min, parameter.max)
    return next((float(n) for n in candidates if n is not None and parameter.accepts(n)), 1)

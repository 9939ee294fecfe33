"""Following a model's arithmetic on shapes, so that its results are formulas of extents."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import accumulate

import numpy as np
from onnx import TensorProto

from nncli.convert.onnx.sizes import stretches
from nncli.convert.onnx.source import WHOLE_NUMBERS, Node, OnnxValue, constant_of
from nncli.model import Array
from nncli.model.extents import bounds, is_fixed, maximum, terms_of
from nncli.rewrite.evaluating import FORMULAS, MOST_SYMBOLIC_ELEMENTS

MOST_TERMS = 32  # the run computes a longer formula as the model wrote it

Formula = Callable[..., int | None]


def _truncated(a: int, b: int) -> int | None:
    if b == 0 or bounds(b).low < 0:
        return None
    return maximum(a, 0) // b - maximum(-a, 0) // b


def _remainder(a: int, b: int) -> int | None:
    return None if (quotient := _truncated(a, b)) is None else a - quotient * b


ELEMENTWISE: dict[str, Formula] = {
    **{op: FORMULAS[op.upper()] for op in ("Abs", "Add", "Equal", "Greater", "Less", "Mul")},
    **{op: FORMULAS[op.upper()] for op in ("Neg", "Sign", "Sub")},
    **{op: FORMULAS[f"LOGICAL_{op.upper()}"] for op in ("And", "Not", "Or")},
    "Div": _truncated,
    "GreaterOrEqual": FORMULAS["GREATER_EQUAL"],
    "LessOrEqual": FORMULAS["LESS_EQUAL"],
    "Max": lambda *xs: reduce(FORMULAS["MAXIMUM"], xs),
    "Min": lambda *xs: reduce(FORMULAS["MINIMUM"], xs),
    "Mod": FORMULAS["FLOOR_MOD"],
    "Where": FORMULAS["SELECT"],
    "Xor": FORMULAS["NOT_EQUAL"],
}
REDUCTIONS: dict[str, Formula] = {
    "ReduceMax": ELEMENTWISE["Max"],
    "ReduceMin": ELEMENTWISE["Min"],
    "ReduceProd": lambda *xs: math.prod(xs),
    "ReduceSum": lambda *xs: sum(xs),
}
RESHAPES = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")


def _sliced(node: Node, x: Array) -> list[Array]:
    for axis, (start, length, step) in stretches(node).items():
        x = x.take(range(start, start + length * step, step), axis)
    return [x]


def _gathered(node: Node, x: Array) -> list[Array]:
    indices = constant_of(node.required(1), "indices")
    return [x.take(np.atleast_1d(indices), node.get("axis")).reshape(node.y.dims)]


def _parted(node: Node, x: Array) -> list[Array]:
    axis = node.get("axis")
    return np.split(x, list(accumulate(y.extent(axis) for y in node.writes))[:-1], axis)


# These only move the elements of their first input.
MOVES: dict[str, Callable[[Node, Array], list[Array]]] = {
    **dict.fromkeys(RESHAPES, lambda node, x: [x.reshape(node.y.dims)]),
    "Expand": lambda node, x: [np.broadcast_to(x, node.y.dims)],
    "Gather": _gathered,
    "Slice": _sliced,
    "Split": _parted,
    "Tile": lambda node, x: [np.tile(x, node.get("repeats"))],
    "Transpose": lambda node, x: [x.transpose(node.get("perm"))],
}
FOLLOWED = {"Cast", "Concat", "Shape", "Size", *ELEMENTWISE, *MOVES, *REDUCTIONS}


def follow(node: Node) -> Sequence[Array]:
    """The elements of the node's results, with None for each that depends on data."""
    if node.op not in FOLLOWED:
        return []
    x = node.x
    if node.op in ("Shape", "Size"):
        if x.extents is None or (x.element == TensorProto.STRING and not x.is_static):
            return []
        if node.op == "Size":
            return [np.array(math.prod(x.extents), object)]
        return [np.array(x.extents[node.get("start") : node.get("end")], object)]
    if not all(map(_is_small, node.writes)):
        return []
    if node.op in MOVES:
        return [] if x.symbolic is None else MOVES[node.op](node, x.symbolic)
    # A few computed sizes among known ones still tell much about a shape.
    if node.op != "Concat" and all(value.symbolic is None for value in node.given):
        return []
    if not all(_is_small(value) and _is_whole(node, value) for value in node.given):
        return []
    arrays = [value.elements() for value in node.given]
    if node.op == "Concat":
        return [np.concatenate(arrays, node.get("axis"))]
    if node.op in REDUCTIONS and node.y.size == 1 and x.size:
        return [_applied(REDUCTIONS[node.op], arrays[0].reshape(-1, 1)).reshape(node.y.dims)]
    formula = _elementwise(node)
    return [] if formula is None else [_applied(formula, arrays)]


def _elementwise(node: Node) -> Formula | None:
    if node.op == "Mod" and node.get("fmod"):
        return _remainder
    if node.op != "Cast":
        return ELEMENTWISE.get(node.op)
    if node.y.element == TensorProto.BOOL:
        return lambda x: FORMULAS["NOT_EQUAL"](x, 0)
    # No arithmetic follows a float, but it may be the limit of a Range.
    return (lambda x: x) if node.y.element in (*WHOLE_NUMBERS, TensorProto.FLOAT) else None


def _applied(formula: Formula, arrays: Sequence[Array] | Array) -> Array:
    def element(*numbers: int | None) -> int | None:
        result = None if None in numbers else formula(*numbers)
        return None if result is None or len(terms_of(result)) > MOST_TERMS else result

    return np.asarray(np.frompyfunc(element, len(arrays), 1)(*arrays), object)


def _is_whole(node: Node, value: OnnxValue) -> bool:
    """Floats are followed only into a vector, such as scales that begin with two ones."""
    if node.op != "Concat" or value.element != TensorProto.FLOAT or value.rank != 1:
        return value.element in WHOLE_NUMBERS
    return value.constant is None or bool((value.constant == 1).all())


def _is_small(value: OnnxValue) -> bool:
    return value.is_static and value.size <= MOST_SYMBOLIC_ELEMENTS


def settle(value: OnnxValue, elements: Array) -> None:
    """Gives the value what is known of these elements."""
    numbers = elements.ravel().tolist()
    if value.element in (TensorProto.INT32, TensorProto.INT64):
        limits = np.iinfo(value.dtype)
        factors = (n for number in numbers if number is not None for n in terms_of(number).values())
        if not all(limits.min <= n <= limits.max for n in factors):
            return  # it wraps
    if None not in numbers and is_fixed(*numbers):
        value.constant = elements.astype(value.dtype)
    elif any(number is not None for number in numbers):
        value.symbolic = elements

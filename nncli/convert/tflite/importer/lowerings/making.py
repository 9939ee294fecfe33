"""Reading shapes, and making tensors from them."""

import math
from typing import Any
from zlib import crc32

import numpy as np

from nncli.convert.importing import Inexpressible, require
from nncli.convert.tflite.format import tensors
from nncli.convert.tflite.format.tensors import BYTES, unshaped
from nncli.convert.tflite.importer.lowerings.elementwise import choose
from nncli.convert.tflite.importer.node import EMPTY_RESULT, Node, Results, axis_of, imports
from nncli.graph import Ref
from nncli.model import TENSOR_INT64, Array, Operand, tensor
from nncli.model.extents import is_fixed
from nncli.ops import extra
from nncli.ops.arguments import B8, F32, I32

MOST_FILLED = 2**16  # elements, of a result that becomes a constant


@imports("SHAPE")
def shape(node: Node) -> Results:
    x = node.scope.find(node.index(0)) or node.given(0)
    require(not x.operand.rank0, EMPTY_RESULT)
    return node.shape_of(x)


@imports("RANK")
def rank(node: Node) -> Results:
    return tensors.holding(node.result(), np.array(len(node.shape(0)), np.int32))


@imports("BROADCAST_ARGS")
def broadcast_shapes(node: Node) -> Results:
    """Where an extent is known to give way, the other is taken as it is."""
    lengths = [math.prod(node.dims(i)) if node.has(i) else 0 for i in (0, 1)]
    count = max(lengths)
    require(count, EMPTY_RESULT)
    sides, formulas = [], list[list[Any]]()
    for position, length in enumerate(lengths):
        ones = [1] * (count - length)
        parts = [node.builder.constant(ones)] if ones else []
        parts += [node.as_tensor(node.integers(position))] if length else []
        sides.append(node.add_for_sizes("CONCATENATION", *parts, axis=0))
        known = node.formulas(position) if length else []
        formulas.append([*ones, *(known if known else [None for _ in range(length)])])
    picks = []
    for axis, (a, b) in enumerate(zip(*formulas, strict=True)):
        clash = None not in (a, b) and is_fixed(a, b) and len({a, b} - {1}) > 1
        require(not clash, f"the extents {a} and {b} do not broadcast")
        side = 1 if a == 1 else 0 if b == 1 or (a is not None and a == b) else 2
        picks.append(side * count + axis)
    choices = node.add_for_sizes("CONCATENATION", *sides, node.add("MAXIMUM", *sides), axis=0)
    return node.add("GATHER", choices, picks, axis=0, output=tensor(I32, name=node.name))


def filled(node: Node, dims: Ref | Array, value: Ref, y: Operand) -> Ref:
    """A tensor of one value."""
    known, dims = value.operand.known_value, node.as_tensor(dims)
    sizes = dims.operand.known_value

    def as_operation() -> Ref:
        if known is None:
            raise Inexpressible("input 1 is not a constant, but NNAPI needs its value")
        return node.add("FILL", dims=dims, value=tensors.scalar(known.item(), y), output=y)

    def as_constant() -> Ref:
        """For a type that NNAPI's FILL lacks."""
        if known is None or sizes is None:
            add = node.add if known is None else node.add_for_sizes
            return add(extra.BROADCAST, value, dims=dims, output=y)
        is_small = sizes.min() > 0 and math.prod(sizes.tolist()) <= MOST_FILLED
        require(is_small, "its result is empty or large")
        return node.builder.operand(y.holding(np.full(sizes, known.item(), known.dtype)))

    require(value.operand.dims == (1,), "it has more than one value to fill with")
    return node.first_of(as_operation, as_constant)


@imports("FILL")
def fill(node: Node) -> Results:
    dims = node.integers(0) if node.has(0) else np.ones(1, np.int32)
    return filled(node, dims, node.tensor(1), node.result())


@imports("ZEROS_LIKE")
def zeros_like(node: Node) -> Results:
    y = node.result()
    require(y.type not in BYTES, "NNAPI has no quantized FILL")
    return filled(node, node.shape_of(node.tensor(0)), node.number_like(0, y), y)


def counted(node: Node, length: Ref) -> Ref:
    """The numbers 0, 1, 2 and so on."""
    count = 0 if length.operand.data is None else length.operand.value().item()
    if 0 < count <= MOST_FILLED:
        return node.builder.constant(np.arange(count))
    follows = node.builder.followed(length).known_value is not None
    add = node.add_for_sizes if follows else node.add
    return add(extra.RANGE, length=length, output=tensor(I32, [None]))


@imports("RANGE")
def range_(node: Node) -> Results:
    y, (start, limit, step) = node.result(), node.tensors(3)
    if all(map(node.is_constant, range(3))):
        first, last, delta = (node.constant(position).reshape(-1)[0] for position in range(3))
        with np.errstate(all="ignore"):
            count = np.ceil((last - first) / delta)
        require(0 < count <= MOST_FILLED, "its result is empty or large")
        steps = np.array([first, *[delta] * (int(count) - 1)])
        return tensors.holding(y, steps.cumsum(dtype=steps.dtype))  # as LiteRT adds them
    follows = y.type is F32 or all(map(node.formulas, range(3)))
    add = node.add_for_sizes if follows else node.add
    backward = add("DIV", add("SUB", start, limit), step)
    length = add("NEG", add("FLOOR", backward) if y.type is F32 else backward)
    if y.type is I32:
        numbers = counted(node, length)
    else:
        cast = extra.CAST_INT64 if y.type == TENSOR_INT64 else "CAST"
        length = add(cast, length, output=tensor(I32))
        numbers = add(cast, node.add_for_sizes(extra.RANGE, length=length), output=unshaped(y))
    return add("ADD", add("MUL", numbers, step), start, output=y)


@imports("ONE_HOT")
def one_hot(node: Node) -> Results:
    indexes, rank = node.as_tensor(node.integers(0)), len(node.shape(0))
    axis = axis_of(node.options.axis, rank + 1)
    numbers = counted(node, node.as_tensor(node.integers(1)))
    if rank:
        indexes = node.add("EXPAND_DIMS", indexes, axis=axis)
    if axis < rank:
        numbers = node.reshape(numbers, [-1, *[1] * (rank - axis)])
    return choose(node, node.add("EQUAL", indexes, numbers), node.tensor(2), node.tensor(3))


@imports("WHERE")
def where(node: Node) -> Results:
    """Its int64 result is widened later, and only if something needs it so."""
    x = node.tensor(0)
    require(node.shape(0), EMPTY_RESULT)
    if x.operand.type is not B8:
        require(not x.operand.zero_point, "TFLite ignores its input's zero point")
        x = node.add("NOT_EQUAL", x, node.number_like(0, x.operand))
    return node.add(extra.NONZERO, x)


@imports("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL")
def random(node: Node) -> Results:
    seeds = node.options.seed, node.options.seed2
    key = seeds if any(seeds) else (node.operator.outputs[0], node.name)
    dims = node.integers(0) if node.has(0) else [1]

    def uniform(stream: int, y: Operand | None = None) -> Ref:
        seed = crc32(repr((*key, stream)).encode()) >> 1
        return node.add(extra.RANDOM_UNIFORM, dims=dims, seed=seed, output=y)

    node.changes.append("it draws other numbers than LiteRT from the same seeds")
    if node.builtin == "RANDOM_UNIFORM":
        return uniform(0, node.result())
    radius = node.add("SQRT", node.add("MUL", node.add("LOG", uniform(0)), [-2.0]))
    return node.finish("MUL", radius, node.add("SIN", node.add("MUL", uniform(1), [math.tau])))

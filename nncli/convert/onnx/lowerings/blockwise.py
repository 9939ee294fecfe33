"""Weights in blocks of a few bits: ONNX Runtime's two nodes, and DequantizeLinear's blocks."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
from onnx import TensorProto

from nncli.convert.importing import require
from nncli.convert.onnx.graph_writer import GraphWriter
from nncli.convert.onnx.lowerings.indexing import positions_along
from nncli.convert.onnx.lowerings.linear import STRAIGHT, dense
from nncli.convert.onnx.registry import Trait, lowers
from nncli.convert.onnx.source import FLOATS, Malformed, Node, OnnxValue, constant_of
from nncli.graph import Ref
from nncli.model import Array, format_shape
from nncli.model.extents import is_fixed
from nncli.ops import extra
from nncli.ops.arguments import F16, F32, Q8
from nncli.ops.extra.low_bit import AT_RUN_TIME, BITS, NO_BLOCKS, Rounding, packed, unpacked

INT8_ACCURACY = 4
# The bits of each type, and what makes its values unsigned.
INTEGERS: dict[int, tuple[int, int]] = {
    TensorProto.UINT2: (2, 0),
    TensorProto.INT2: (2, 2),
    TensorProto.UINT4: (4, 0),
    TensorProto.INT4: (4, 8),
    TensorProto.UINT8: (8, 0),
    TensorProto.INT8: (8, 128),
}


class Blocks:
    """The constant inputs of a DEQUANTIZE_BLOCKS. `stored` is padded to whole blocks."""

    def __init__(self, name: str, stored: Array, scales: Array, zero_points: Array, bits: int):
        require(scales.dtype in (np.float32, np.float16), f"its scales are {scales.dtype}")
        if (zero_points == zero_points.flat[0]).all():
            zero_points = zero_points.ravel()[:1]
        if zero_points.dtype != np.uint8:
            zero_points = zero_points.astype(np.float32)
        self.name, self.bits, self._arrays = name, bits, (stored, scales, zero_points)
        self.dims = *stored.shape[:-1], stored.shape[-1] * 8 // bits

    @classmethod
    def of_integers(
        cls, x: OnnxValue, axis: int, block: int, scales: Array, zero_points: Array | None
    ) -> "Blocks":
        """From a value for each element. The blocks' axis becomes the last."""
        require(x.element in INTEGERS, f'"{x.name}" has type {x.type_name}')
        bits, shift = INTEGERS[x.element]
        require(block > 0 and block * bits % 8 == 0, f"its blocks of {block} do not fill bytes")
        dims = list(x.dims)
        dims[axis] = -(-dims[axis] // block)

        def arranged(array: Array, role: str) -> Array:
            return np.moveaxis(_shaped(array, dims, role), axis, -1)

        def unsigned(array: Array) -> Array:
            return np.asarray(array.astype(np.int16) + shift, np.uint8)

        scales = arranged(scales, "scales")
        zero = np.zeros(1) if zero_points is None else arranged(zero_points, "zero points")
        values = unsigned(np.moveaxis(constant_of(x, "the weights"), axis, -1))
        return cls(x.name, packed(_padded(values, block), bits), scales, unsigned(zero), bits)

    def dequantized(self, g: GraphWriter, depth: int, rows: Ref | None = None) -> Ref:
        """The first `depth` values along the last axis; of these rows alone, if any are given."""
        refs = []
        for array, role in zip(self._arrays, ("", "/scales", "/zero_points"), strict=True):
            type, scale = (Q8, 1.0) if array.dtype == np.uint8 else (None, 0.0)
            ref = g.builder.constant(array, type, scale=scale, name=self.name + role)
            if rows and array.ndim == len(self.dims):
                shape = *(rows.operand.shape or ()), *array.shape[1:]
                ref = g.add("GATHER", ref, rows, axis=0, shape=shape)
            refs.append(ref)
        shape = *(refs[0].operand.shape or ())[:-1], self.dims[-1]
        y = g.add(
            extra.DEQUANTIZE_BLOCKS,
            *refs,
            bits=self.bits,
            shape=shape,
            result=F32,
            reason=NO_BLOCKS,
        )
        if depth == self.dims[-1]:
            return y
        begin, size = [0] * len(shape), [*[-1] * (len(shape) - 1), depth]
        return g.add("SLICE", y, begin=begin, size=size, shape=(*shape[:-1], depth))


def _padded(array: Array, multiple: int) -> Array:
    """To whole blocks. A lone block needs only whole words, whatever size it claims."""
    extent = array.shape[-1]
    lacking = min(-extent % multiple, -extent % 16) if multiple >= extent else -extent % multiple
    return np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, lacking)]) if lacking else array


def _shaped(array: Array, dims: list[int], role: str) -> Array:
    if min(dims) < 1 or array.size != np.prod(dims, dtype=object):
        raise Malformed(f"its {role} are {format_shape(array.shape)}, but must be {dims}")
    return array.reshape(dims)


def _optional(node: Node, position: int, role: str) -> Array | None:
    value = node.optional(position)
    return None if value is None else constant_of(value, role)


def _packed_zero_points(given: Array | None, dims: list[int], bits: int) -> Array:
    """ONNX Runtime starts each row's in a new byte. Without any, it takes the middle value."""
    if given is None:
        return np.array([2 ** (bits - 1)], np.uint8)
    if given.dtype != np.uint8:
        return _shaped(given, dims, "zero points")
    stored = _shaped(given, [*dims[:-1], -(-dims[-1] * bits // 8)], "zero points")
    return unpacked(stored, bits)[..., : dims[-1]]


def _bits_and_block(node: Node, usual_block: int) -> tuple[int, int]:
    bits, block = node.get("bits", 4), node.get("block_size", usual_block)
    require(bits in BITS, f"its weights have {bits} bits")
    if not isinstance(block, int) or block < 16 or block.bit_count() != 1:
        raise Malformed(f"block_size is {block}, but must be a power of two from 16")
    return bits, block


def _as_type_of(g: GraphWriter, y: OnnxValue, real: Ref) -> Ref:
    require(y.element in FLOATS, f"NNAPI has no {y.type_name}")
    is_half = y.element != TensorProto.FLOAT
    return g.add("CAST", real, result=F16, shape=real.operand.shape) if is_half else real


def dequantize_blocks(g: GraphWriter, node: Node) -> None:
    """For a DequantizeLinear with a block_size."""
    x, axis = node.x, node.x.axis(node.get("axis"))
    scales, zero_points = constant_of(node.required(1), "the scale"), _optional(node, 2, "zero")
    blocks = Blocks.of_integers(x, axis, node.get("block_size"), scales, zero_points)
    order = *(other for other in range(x.rank) if other != axis), axis
    g.define(node.y, _as_type_of(g, node.y, blocks.dequantized(g, x.extent(axis))), order)


@lowers("com.microsoft.GatherBlockQuantized", traits=Trait.OWN_SCALES)
def gather_blocks(g: GraphWriter, node: Node) -> None:
    """It picks the stored rows first, so the table is never dequantized whole."""
    x, (bits, block) = node.x, _bits_and_block(node, usual_block=128)
    axes = x.axis(node.get("gather_axis", 0)), x.axis(node.get("quantize_axis", 1))
    require(axes == (0, x.rank - 1) and x.rank > 1, "it does not pick whole rows of blocks")
    indices, depth = node.required(1), node.y.extent(-1)
    scales = constant_of(node.required(2), "the scales")
    zero_points = _optional(node, 3, "the zero point")
    if x.element == TensorProto.UINT8:
        dims = [*x.dims[:-1], -(-depth // block)]
        stored = _padded(constant_of(x, "the table"), block * bits // 8)
        zero_points = _packed_zero_points(zero_points, dims, bits)
        blocks = Blocks(x.name, stored, _shaped(scales, dims, "scales"), zero_points, bits)
    else:
        blocks = Blocks.of_integers(x, x.rank - 1, block, scales, zero_points)
    rows = g.reshape(positions_along(g, x.extent(0), indices), [math.prod(indices.sizes)])
    g.emit_reshape(node.y, _as_type_of(g, node.y, blocks.dequantized(g, depth, rows)))


@lowers("com.microsoft.MatMulNBits", traits=Trait.OWN_SCALES)
def matmul_blocks(g: GraphWriter, node: Node) -> None:
    """As on ONNX Runtime's CPU, it computes in float32, or at accuracy level 4 in bytes."""
    x, y, (bits, block) = node.x, node.y, _bits_and_block(node, usual_block=0)
    require(x.element in FLOATS, f"NNAPI has no {x.type_name}")
    require(node.optional(4) is None, "its blocks are not in order")
    depth, units = node.get("K", 0), y.extent(-1)
    if is_fixed(x.sizes[x.axis(-1)]) and depth != x.extent(-1):
        raise Malformed(f"K is {depth}, but its input's rows have {x.extent(-1)} elements")
    node.ignore("N")
    dims = [units, -(-depth // block)]
    stored = constant_of(node.required(1), "the weights")
    require(stored.dtype == np.uint8, f"its weights are {stored.dtype}")
    blocks = Blocks(
        node.required(1).name,
        _shaped(stored, [units, dims[1] * block * bits // 8], "weights"),
        _shaped(constant_of(node.required(2), "the scales"), dims, "scales"),
        _packed_zero_points(_optional(node, 3, "the zero point"), dims, bits),
        bits,
    )
    whole, is_rounded = blocks.dims[1], node.get("accuracy_level", 0) == INT8_ACCURACY
    weights = OnnxValue(blocks.name, TensorProto.FLOAT, blocks.dims)
    g.define(weights, blocks.dequantized(g, whole))
    rows = _rows(g, x, depth, whole, block if is_rounded else None)
    bias, is_half = node.optional(5), y.element != TensorProto.FLOAT
    if bias and is_half:
        bias = OnnxValue.of(constant_of(bias, "the bias").astype(np.float32), bias.name)
    product = OnnxValue(f"{y.name}/float32", TensorProto.FLOAT, y.extents) if is_half else y
    dense(g, replace(node, inputs=[rows, weights], outputs=[product]), STRAIGHT, STRAIGHT, bias)
    if is_half:
        g.emit(y, "CAST", g.ref(product))


def _rows(g: GraphWriter, x: OnnxValue, depth: int, whole: int, block: int | None) -> OnnxValue:
    """x as a float32 matrix, padded to rows of `whole`. With a block, each is rounded to bytes."""
    count = math.prod(x.sizes[:-1])
    extents = (count * (whole // block), block) if block else (count, whole)

    def make() -> Ref:
        rows = g.ref(x)
        if x.element != TensorProto.FLOAT:
            rows = g.add("CAST", rows, result=F32, shape=x.sizes or [1])
        if whole > depth:
            widths, matrix = [[0, 0], [0, whole - depth]], g.reshape(rows, (count, depth))
            rows = g.add("PAD", matrix, paddings=widths, shape=(count, whole))
        rows = g.reshape(rows, extents)
        return fake_quantized(g, rows, 1, Rounding.SYMMETRIC) if block else rows

    value = OnnxValue(x.name, TensorProto.FLOAT, extents)
    g.define(value, g.measurer.once((x, depth, whole, block), make))
    return value


def fake_quantized(g: GraphWriter, x: Ref, axis: int, rounding: Rounding) -> Ref:
    """Products of one input share it."""
    add = partial(g.add, extra.FAKE_QUANTIZE, x, shape=x.operand.shape, reason=AT_RUN_TIME)
    return g.measurer.once((x, axis, rounding), partial(add, axis=axis, rounding=rounding))

"""Normalizations. NNAPI's own take no vector of scales, so most are written out."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from nncli.convert.importing import Inexpressible
from nncli.convert.onnx.fusion import batch_normalization, is_training, with_affine
from nncli.convert.onnx.graph_writer import GraphWriter, require_standard
from nncli.convert.onnx.lowerings.shaping import aligned
from nncli.convert.onnx.registry import lowers
from nncli.convert.onnx.source import Malformed, Node, OnnxValue
from nncli.graph import Ref
from nncli.model.extents import is_fixed
from nncli.ops.arguments import F32
from nncli.rewrite.composing import layout
from nncli.rewrite.composing.layout import Order


def _along_channels(g: GraphWriter, vector: OnnxValue, order: Order) -> Ref:
    """One number for each channel, shaped to broadcast against a tensor in this order."""
    if vector.rank != 1:
        raise Inexpressible(f'"{vector.name}" has rank {vector.rank}, and not one for each channel')
    extents = (vector.sizes[0], *[1] * (len(order) - 1 - order.index(1)))
    if vector.constant is None:
        return g.reshape(g.ref(vector), extents)
    return g.ref(OnnxValue.of(vector.constant.reshape(extents), vector.name))


def _emit_affine(g: GraphWriter, node: Node, x: Ref, scale: Ref, shift: Ref, order: Order) -> None:
    g.emit(node.y, "ADD", g.add("MUL", x, scale), shift, order=order)


def _require_float32(x: OnnxValue) -> None:
    require_standard(x)
    if x.element != TensorProto.FLOAT:
        raise Inexpressible(f"written out in {x.type_name}, its variance could overflow")


class Standardized(NamedTuple):
    result: Ref
    mean: Ref
    inverse_deviation: Ref


def _standardize(g: GraphWriter, x: Ref, axes: Sequence[int], epsilon: float) -> Standardized:
    return _standardize_by(g, x, partial(g.add, "MEAN", axes=list(axes), keep_dims=1), epsilon)


def _standardize_by(
    g: GraphWriter, x: Ref, mean_of: Callable[[Ref], Ref], epsilon: float
) -> Standardized:
    mean = mean_of(x)
    centred = g.add("SUB", x, mean)
    variance = mean_of(g.add("MUL", centred, centred))
    inverse_deviation = g.add("RSQRT", g.add("ADD", variance, [epsilon]))
    return Standardized(g.add("MUL", centred, inverse_deviation), mean, inverse_deviation)


def _standardize_groups(g: GraphWriter, x: OnnxValue, groups: int, epsilon: float) -> Ref:
    """The result has its channels last. So has all the work on whole images."""
    batch, channels, order = x.sizes[0], x.extent(1), layout.channels_last(x.rank)

    def mean_of(values: Ref) -> Ref:
        by_channel = g.add("MEAN", values, axes=[1], keep_dims=1)
        grouped = g.reshape(by_channel, (batch, groups, channels // groups))
        by_group = g.add("MEAN", grouped, axes=[2], keep_dims=1)
        repeated = g.add("TILE", by_group, multiples=[1, 1, channels // groups])
        return g.reshape(repeated, (batch, 1, channels))

    pixels = g.reshape(g.ref(x, order), (batch, math.prod(x.sizes[2:]), channels))
    normal = _standardize_by(g, pixels, mean_of, epsilon).result
    return g.reshape(normal, layout.arranged(x.sizes, order))


@lowers("BatchNormalization")
def batch(g: GraphWriter, node: Node) -> None:
    node.ignore("momentum")
    require_standard(node.x)
    if is_training(node) or node.x.rank < 2:
        raise Inexpressible("it is in training mode" if is_training(node) else "it has no channels")
    order = g.order(node.x)
    x = g.ref(node.x, order)
    if own := batch_normalization(node):
        node, followers = with_affine(g, node, 1) if is_fixed(node.x.sizes[1]) else (node, None)
        parts = own.then(followers) if followers else own
        vectors = [OnnxValue.of(part.astype(node.x.dtype), f"{g.name}/affine") for part in parts]
        scale, shift = (_along_channels(g, vector, order) for vector in vectors)
    else:
        gamma, beta, mean, variance = (_along_channels(g, v, order) for v in node.given[1:])
        scale = g.add("MUL", gamma, g.add("RSQRT", g.add("ADD", variance, [node.get("epsilon")])))
        x, shift = g.add("SUB", x, mean), beta
    _emit_affine(g, node, x, scale, shift, order)


@lowers("InstanceNormalization")
def instance(g: GraphWriter, node: Node) -> None:
    _require_float32(node.x)
    if source := _source_of_groups(g, node):
        _as_group_normalization(g, node, source)
        return
    order = g.order(node.x)
    axes = [order.index(axis) for axis in range(2, node.x.rank)]
    x = _standardize(g, g.ref(node.x, order), axes, node.get("epsilon")).result
    scale, shift = (_along_channels(g, vector, order) for vector in node.given[1:])
    _emit_affine(g, node, x, scale, shift, order)


def _source_of_groups(g: GraphWriter, node: Node) -> OnnxValue | None:
    """PyTorch writes a group norm as an instance norm between two reshapes.

    Where the first one's input has its channels last, those would be transposes.
    """
    source, back = g.reshaped_from.get(node.x), node.y.follower
    if not (source and back and back.op == "Reshape" and back.y.sizes == source.sizes):
        return None
    if source.rank < 3 or g.order(source) != layout.channels_last(source.rank):
        return None
    (batch, channels), (own_batch, groups) = source.sizes[:2], node.x.sizes[:2]
    if batch != own_batch or not is_fixed(channels, groups) or channels % groups:
        return None
    are_constant = all(v.constant is not None and v.sizes == (groups,) for v in node.given[1:])
    return source if are_constant else None


def _as_group_normalization(g: GraphWriter, node: Node, x: OnnxValue) -> None:
    groups, order = node.x.extent(1), layout.channels_last(x.rank)
    normal = _standardize_groups(g, x, groups, node.get("epsilon"))
    vectors = (np.repeat(node.get(name), x.extent(1) // groups) for name in ("scale", "B"))
    scale, shift = (
        g.ref(OnnxValue.of(each.astype(x.dtype), f"{g.name}/affine")) for each in vectors
    )
    assert node.y.follower is not None
    _emit_affine(g, g.absorb(node, node.y.follower), normal, scale, shift, order)


@lowers("GroupNormalization")
def group(g: GraphWriter, node: Node) -> None:
    x, groups = node.x, node.get("num_groups")
    _require_float32(x)
    channels, order = x.extent(1), layout.channels_last(x.rank)
    if groups < 1 or channels % groups:
        raise Malformed(f"it has {groups} groups for {channels} channels")
    if node.required(1).extent(0) != channels:
        raise Inexpressible("it has a scale for each group, which later opsets withdrew")
    normal = _standardize_groups(g, x, groups, node.get("epsilon"))
    scale, shift = (_along_channels(g, vector, order) for vector in node.given[1:])
    _emit_affine(g, node, normal, scale, shift, order)


@lowers("LayerNormalization")
def layer(g: GraphWriter, node: Node) -> None:
    x = node.x
    _require_float32(x)
    order = g.order(x)
    axes = [order.index(axis) for axis in range(x.axis(node.get("axis")), x.rank)]
    normal, *statistics = _standardize(g, g.ref(x, order), axes, node.get("epsilon"))
    for value, ref in zip(node.outputs[1:], statistics, strict=False):
        if value is not None:
            g.define(value, ref, order)
    scale = aligned(g, node.required(1), order)
    if shift := node.optional(2):
        _emit_affine(g, node, normal, scale, aligned(g, shift, order), order)
    else:
        g.emit(node.y, "MUL", normal, scale, order=order)


@lowers("LRN")
def local_response(g: GraphWriter, node: Node) -> None:
    size, order = node.get("size"), layout.channels_last(node.x.rank)
    if node.x.rank < 2:
        raise Malformed("it has no channels")
    if size % 2 == 0:
        raise Inexpressible(f"size is {size}, but NNAPI's window has an odd size")
    type, x = "LOCAL_RESPONSE_NORMALIZATION", g.ref(node.x, order)
    named = {"radius": size // 2, "alpha": node.get("alpha") / size}
    named |= {"bias": node.get("bias"), "beta": node.get("beta")}
    if node.x.element == TensorProto.FLOAT:
        g.emit(node.y, type, x, **named, order=order)
    else:  # float16 has too few digits for the usual alpha
        wide = g.add("CAST", x, result=F32)
        g.emit(node.y, "CAST", g.add(type, wide, **named), order=order)

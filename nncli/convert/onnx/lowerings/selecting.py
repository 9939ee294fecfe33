"""Operations that pick or mark elements by comparing and computing their positions."""

import math

import numpy as np
from onnx import TensorProto

from nncli.convert.importing import Inexpressible, require
from nncli.convert.onnx.graph_writer import GraphWriter, require_standard
from nncli.convert.onnx.registry import lowers
from nncli.convert.onnx.source import FLOATS, Malformed, Node, OnnxValue
from nncli.model.extents import is_fixed, minimum, symbol
from nncli.ops import extra
from nncli.ops.arguments import I32
from nncli.rewrite.composing.terms import Term


def _indices(g: GraphWriter, value: OnnxValue) -> Term:
    if value.element not in (TensorProto.INT32, TensorProto.INT64, *FLOATS):
        raise Inexpressible(f'"{value.name}" is {value.type_name}, and not an index')
    return g.term(g.narrowed(value)).integers()


@lowers("Hardmax", since=13)
def hardmax(g: GraphWriter, node: Node) -> None:
    x, axis = g.real(node.x), node.x.axis(node.get("axis"))
    before, after = x.dims[:axis], x.dims[axis + 1 :]
    some = x if is_fixed(x.dims[axis]) else x.pad({axis: (0, 1)}, -math.inf)  # it may be empty
    best = some.then("ARGMAX", before + after, axis=axis, result=I32).reshape(*before, 1, *after)
    g.emit_term(node.y, best.apply("EQUAL", Term.counting(g, x.dims[axis]).along(axis, x.rank)))


@lowers("OneHot")
def one_hot(g: GraphWriter, node: Node) -> None:
    indices, values = _indices(g, node.x), g.term(node.required(2))
    axis, given = node.y.axis(node.get("axis")), node.required(1)
    if values.rank != 1 or node.required(2).size != 2 or given.size != 1:
        raise Malformed("it needs one depth and two values")
    if not g.measurer.can_compute(depth := node.y.sizes[axis]):
        g.measurer.note(_indices(g, given).ref, [depth], are_extents=False)
    indices = (indices + depth).where(indices < 0, indices)
    indices = indices.reshape(*indices.dims[:axis], 1, *indices.dims[axis:])
    is_hot = indices.apply("EQUAL", Term.counting(g, depth).along(axis, indices.rank))
    g.emit_term(node.y, values.cut(0, 1, 1).where(is_hot, values.cut(0, 0, 1)))


@lowers("EyeLike")
def eye(g: GraphWriter, node: Node) -> None:
    node.ignore("dtype")
    rows, columns = (Term.counting(g, extent) for extent in node.y.sizes)
    require(abs(k := node.get("k")) < 2**30, "k is too large")
    g.emit_term(node.y, (rows.along(0, 2) + k).apply("EQUAL", columns).integers())


@lowers("Compress")
def compress(g: GraphWriter, node: Node) -> None:
    x, condition, axis = g.term(node.x), g.term(node.required(1)), node.get("axis")
    if axis is None:
        x = x.reshape(math.prod(x.dims))
    axis = 0 if axis is None else node.x.axis(axis)
    if condition.rank != 1:
        raise Malformed("its condition is not a vector")
    condition = condition.cut(0, 0, minimum(condition.dims[0], x.dims[axis]))
    if condition.array is not None:
        taken = Term.constant(g, np.flatnonzero(condition.array), np.int32)
    else:
        count = symbol("extent")
        taken = condition.then(extra.NONZERO, (count, 1), result=I32).reshape(count)
    g.emit_term(node.y, x.take(taken, axis))


@lowers("ReverseSequence")
def reverse_sequences(g: GraphWriter, node: Node) -> None:
    x, lengths = g.term(node.x), _indices(g, node.required(1))
    time, batch = node.get("time_axis"), node.get("batch_axis")
    if {time, batch} != {0, 1}:
        raise Malformed("its time and batch axes are not the first two")
    steps, each = (Term.counting(g, x.dims[axis]).along(axis, 2) for axis in (time, batch))
    mirrored = lengths.along(batch, 2) - 1 - steps
    steps = steps.where(mirrored < 0, mirrored)
    rows = each * x.dims[1] + steps if time else steps * x.dims[1] + each
    g.emit_term(node.y, x.reshape(x.dims[0] * x.dims[1], *x.dims[2:]).take(rows, 0))


@lowers("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
def loss(g: GraphWriter, node: Node) -> None:
    require_standard(node.x)
    reduction, ignored = node.get("reduction"), node.get("ignore_index")
    if node.x.rank < 2 or reduction not in ("none", "sum", "mean"):
        raise Malformed("it needs scores for classes, and a reduction of none, sum or mean")
    order = (0, *range(2, node.x.rank), 1)
    scores, labels = g.real(node.x, order), _indices(g, node.required(1))
    if node.op == "SoftmaxCrossEntropyLoss":
        scores = scores.then("LOG_SOFTMAX", scores.dims, axis=-1)
        for probabilities in node.writes[1:]:
            g.emit_term(probabilities, scores, order)
    dims, count, classes = labels.dims, math.prod(labels.dims), scores.dims[-1]
    labels = labels.reshape(count)
    require(abs(ignored or 0) < 2**31 - 1, "ignore_index is beyond int32")
    is_ignored = labels < 0 if ignored is None else labels.apply("EQUAL", ignored)
    if ignored is not None:
        labels = (labels * 0).where(is_ignored, labels)
    starts = Term.counting(g, count) * classes
    losses = -scores.reshape(count * classes).take(starts + labels, 0)
    zeros = (labels * 0).floats()
    weights = g.real(given).take(labels, 0) if (given := node.optional(2)) else zeros + 1
    losses, weights = (zeros.where(is_ignored, each) for each in (losses * weights, weights))
    if reduction == "none":
        g.emit_term(node.y, losses.reshape(*dims))
    else:
        g.emit_term(node.y, losses.sum(0) / (weights.sum(0) if reduction == "mean" else 1))


@lowers("Col2Im")
def columns_to_image(g: GraphWriter, node: Node) -> None:
    x, sizes, block = (
        g.real(node.x),
        g.numbers(node, "image_shape"),
        node.integers("block_shape"),
    )
    rank = len(sizes)
    strides, dilations = (node.get(name) or [1] * rank for name in ("strides", "dilations"))
    pads = node.get("pads") or [0] * 2 * rank
    lists = sizes, block, strides, dilations, pads[:rank], pads[rank:]
    if {len(each) for each in lists} != {rank} or min(
        *block, *strides, *dilations, min(pads) + 1
    ) < 1:
        raise Malformed("its block, strides, dilations and pads do not make windows")
    # Where in the padded image each tap of each window lies.
    taps = windows = Term.constant(g, [0], np.int32)
    padded = []
    for size, extent, stride, dilation, before, after in zip(*lists, strict=True):
        padded.append(full := before + size + after)
        count = (full - (extent - 1) * dilation - 1) // stride + 1
        taps, windows = (
            ((at * full).along(0, 2) + Term.counting(g, n) * step).reshape(at.dims[0] * n)
            for at, n, step in ((taps, extent, dilation), (windows, count, stride))
        )
    batch, rows, given = x.dims
    channels, count = rows // taps.dims[0], taps.dims[0] * windows.dims[0]
    if is_fixed(given, *windows.dims) and given != windows.dims[0]:
        raise Malformed(f"it has {given} columns for {windows.dims[0]} windows")
    positions = (taps.along(0, 2) + windows).reshape(count, 1)
    updates = x.reshape(batch * channels, count).transpose(1, 0)
    blank = Term.constant(g, 0, np.float32)
    dims = math.prod(padded), batch * channels
    image = blank.then(extra.BROADCAST, dims, dims=dims)
    image = image.then(extra.SCATTER_ND, dims, positions, updates, combination="ADD")
    image = image.transpose(1, 0).reshape(batch, channels, *padded)
    for axis, (size, before) in enumerate(zip(sizes, pads, strict=False), 2):
        image = image.cut(axis, before, size)
    g.emit_term(node.y, image)

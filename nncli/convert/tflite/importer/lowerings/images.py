"""Pooling, resizing and moving blocks of pixels."""

from collections.abc import Callable
from functools import partial

import numpy as np

from nncli.convert.importing import require
from nncli.convert.tflite.format.counterparts import POOLS
from nncli.convert.tflite.format.tensors import unshaped
from nncli.convert.tflite.importer.lowerings.slicing import take
from nncli.convert.tflite.importer.node import Node, Results, imports
from nncli.errors import BadData
from nncli.graph import Ref
from nncli.model import Array, Operand
from nncli.ops import extra

Integers = Ref | Array


@imports(*POOLS, "SPACE_TO_DEPTH", "DEPTH_TO_SPACE")
def one_image(node: Node) -> Results:
    return node.as_counterpart(node.tensor(0))


@imports("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def resize(node: Node) -> Results:
    if node.options.alignCorners and node.options.halfPixelCenters:  # nor would LiteRT run it
        raise BadData("align_corners and half_pixel_centers are both true, but only one may be")
    if node.extra_reason and not node.is_constant(1):
        return node.finish(
            extra.WIDENED[node.builtin], node.tensor(0), size=node.integers(1), **node.parameters()
        )
    height, width = node.integer_list(1, 2)
    return node.as_counterpart(node.tensor(0), width=width, height=height)


@imports("SPACE_TO_BATCH_ND")
def space_to_batch(node: Node) -> Results:
    if _is_sequence(node):
        return _on_one_row(node, _to_batches)
    return node.as_counterpart(
        node.tensor(0), block_size=node.integers(1), paddings=node.integers(2)
    )


@imports("BATCH_TO_SPACE_ND")
def batch_to_space(node: Node) -> Results:
    if _is_sequence(node):
        return _on_one_row(node, _from_batches)
    crops = node.integers(2)
    return _from_batches(node, node.tensor(0), node.integers(1), crops, node.result())


def _to_batches(node: Node, x: Ref, block_size: Integers, paddings: Integers, y: Operand) -> Ref:
    return node.add("SPACE_TO_BATCH_ND", x, block_size=block_size, paddings=paddings, output=y)


def _from_batches(node: Node, x: Ref, block_size: Integers, crops: Integers, y: Operand) -> Ref:
    move = partial(node.add, "BATCH_TO_SPACE_ND", x, block_size=block_size)
    if isinstance(crops, Ref):
        whole = move()
        sides = node.add_for_sizes(
            "CONCATENATION", node.builder.constant([0]), node.reshape(crops, [4]), axis=0
        )
        begin, after = (node.add("GATHER", sides, [0, n, n + 2, 0], axis=0) for n in (1, 2))
        end = node.add("SUB", node.shape_of(whole), after)
        return node.add("STRIDED_SLICE", whole, begin=begin, end=end, strides=[1] * 4, output=y)
    require(crops.size == 4, f"crops has {crops.size} values, but must have 4")
    if not crops.any():
        return move(output=y)
    require(crops.min() >= 0, f"crops is {crops.tolist()}, but must not be negative")
    kept = [slice(before, -after or None) for before, after in crops.reshape(2, 2).tolist()]
    return take(node, move(), (slice(None), *kept), y)


def _is_sequence(node: Node) -> bool:
    """Whether the input is [batch, steps, channels], as around a dilated Conv1D."""
    return len(node.tensor(0).operand.shape or ()) == 3


def _on_one_row(node: Node, move: Callable[[Node, Ref, Integers, Integers, Operand], Ref]) -> Ref:
    """Moves the blocks of a sequence as those of an image of height 1."""
    x, y = node.tensor(0), node.result()
    batch, steps, channels = node.extents(x)
    row = node.reshape(x, (batch, 1, steps, channels))
    margins: Integers
    if node.is_constant(2):
        margins = np.array([[0, 0], node.integer_list(2, 2)])
    else:
        margins = node.add_for_sizes(
            "CONCATENATION", node.builder.constant([[0, 0]]), node.integers(2), axis=0
        )
    moved = move(node, row, np.array([1, node.integer(1)]), margins, unshaped(y))
    batch, _, steps, channels = node.extents(moved)
    return node.reshape(moved, (batch, steps, channels), y)

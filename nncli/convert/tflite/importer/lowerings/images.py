"""Pooling, resizing and moving blocks of pixels."""

import numpy as np

from nncli.convert.importing import require
from nncli.convert.tflite.format.counterparts import POOLS
from nncli.convert.tflite.importer.lowerings.slicing import take
from nncli.convert.tflite.importer.node import Node, Results, imports
from nncli.errors import BadData


@imports(*POOLS, "SPACE_TO_DEPTH", "DEPTH_TO_SPACE")
def one_image(node: Node) -> Results:
    return node.as_counterpart(node.tensor(0))


@imports("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def resize(node: Node) -> Results:
    if node.options.alignCorners and node.options.halfPixelCenters:  # nor would LiteRT run it
        raise BadData("align_corners and half_pixel_centers are both true, but only one may be")
    height, width = node.integer_list(1, 2)
    return node.as_counterpart(node.tensor(0), width=width, height=height)


@imports("SPACE_TO_BATCH_ND")
def space_to_batch(node: Node) -> Results:
    return node.as_counterpart(
        node.tensor(0), block_size=node.integers(1), paddings=node.integers(2)
    )


@imports("BATCH_TO_SPACE_ND")
def batch_to_space(node: Node) -> Results:
    x, block_size = node.tensor(0), node.integers(1)
    crops = np.reshape(node.integer_list(2, 4), (2, 2))
    if not crops.any():
        return node.as_counterpart(x, block_size=block_size)
    require(crops.min() >= 0, f"crops is {crops.tolist()}, but must not be negative")
    whole = node.add("BATCH_TO_SPACE_ND", x, block_size=block_size)
    kept = [slice(before, -after or None) for before, after in crops.tolist()]
    return take(node, whole, (slice(None), *kept), node.result())

"""Writing values into a tensor."""

import numpy as np

from nncli.convert.importing import require
from nncli.convert.tflite.importer.lowerings.making import counted
from nncli.convert.tflite.importer.node import Node, Results, imports
from nncli.ops import extra


@imports("SCATTER_ND")
def scatter(node: Node) -> Results:
    y = node.result()
    zeros = node.add(extra.BROADCAST, node.number_like(0, y), dims=node.integers(2))
    return node.finish(extra.SCATTER_ND, zeros, node.integers(0), node.tensor(1), combination="ADD")


@imports("DYNAMIC_UPDATE_SLICE")
def update_slice(node: Node) -> Results:
    """The start is moved so that the update fits. Last axes that it fills need no position."""
    require(node.extra_reason, "NNAPI has no operation DYNAMIC_UPDATE_SLICE")
    x, update = node.tensor(0), node.tensor(1)
    whole, part = node.extents(x), node.extents(update)
    require(0 < len(whole) == len(part), "its update has another rank than its input")
    depth = max((axis for axis, n in enumerate(part) if n != whole[axis]), default=0) + 1
    room = node.add("SUB", node.shape_of(x), node.shape_of(update))
    start = node.add("MAXIMUM", node.add("MINIMUM", node.as_tensor(node.integers(2)), room), [0])
    positions = node.add("SLICE", start, begin=[0], size=[depth])
    for axis, unit in enumerate(np.eye(depth, dtype=np.int32)):
        length = node.as_tensor(node.sizes(part[axis : axis + 1], update))
        steps = node.reshape(counted(node, length), [-1, *[1] * (depth - axis)])
        positions = node.add("ADD", positions, node.add("MUL", steps, unit))
    return node.finish(extra.SCATTER_ND, x, positions, update)

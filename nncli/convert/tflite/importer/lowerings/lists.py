"""Writing one element of a TensorFlow list, as a recurrent layer's loop does at each step.

The converter writes `concat(x[:i], element, x[i + 1:])`. Only a run tells the shapes of those two
slices, which would hide that of every later tensor.
"""

import numpy as np

from nncli.convert.importing import Inexpressible, require
from nncli.convert.tflite.format.tensors import unshaped
from nncli.convert.tflite.importer.node import Node
from nncli.graph import Ref
from nncli.model import agree
from nncli.ops import extra

NOT_A_WRITE = "it does not write one element of a list"
LONGEST = 2**16


def written_list(node: Node) -> Ref:
    """The CONCATENATION as a GATHER from the list and the element, whose shapes are all fixed."""
    is_in_a_loop = node.scope.state is None
    require(is_in_a_loop and len(node.operator.inputs) == 3 and not node.options.axis, NOT_A_WRITE)
    head, tail = _writer(node, 0, "SLICE"), _writer(node, 2, "SLICE")
    length, *rest = head.shape(0) or (0,)
    require(length is None or 0 < length <= LONGEST, NOT_A_WRITE)
    require(agree(node.shape(1), (1, *rest)) and node.shape(1)[0] == 1, NOT_A_WRITE)
    require(head.index(0) == tail.index(0), NOT_A_WRITE)
    require(head.integer_list(1) == [0, *[0] * len(rest)], NOT_A_WRITE)
    require(tail.integer_list(2) == [-1, *[-1] * len(rest)], NOT_A_WRITE)
    position = _first_bound(head, 2, [-1] * len(rest))
    following = _writer(_first_bound(tail, 1, [0] * len(rest)), 0, "ADD")
    require(following.index(0) == position.index(0) and following.integer(1) == 1, NOT_A_WRITE)
    require(not following.parameters().get("activation"), NOT_A_WRITE)

    items, y = head.tensor(0), node.result()
    if length is None:
        count = node.sizes(node.extents(items)[:1], items)
        rows, last = (
            node.add_for_sizes(extra.RANGE, length=count),
            node.add("TILE", count, multiples=count),
        )
    else:
        rows, last = map(node.builder.constant, (np.arange(length), np.full(length, length)))
    row = node.add("GATHER", rows, position.tensor(0), axis=0)  # it fails outside the list
    picks = node.add("SELECT", node.add("EQUAL", row, rows), last, rows)
    both = node.add("CONCATENATION", items, node.tensor(1), axis=0, output=unshaped(y))
    written = node.finish("GATHER", both, picks, axis=0)
    node.keeps_original, node.scope.has_leftovers = False, True
    return written


def _writer(node: Node, position: int, *builtins: str) -> Node:
    """The operator that computes an input, which must be one of these."""
    operator = node.scope.writer(node.index(position))
    if operator is None or (writer := Node(node.scope, operator)).builtin not in builtins:
        raise Inexpressible(NOT_A_WRITE)
    return writer


def _first_bound(cut: Node, position: int, others: list[int]) -> Node:
    """The operator that makes a scalar the first of a slice's bounds, which `others` follow."""
    bounds = _writer(cut, position, "CONCATENATION")
    require(len(bounds.operator.inputs) == 2 and bounds.integer_list(1) == others, NOT_A_WRITE)
    first = _writer(bounds, 0, "EXPAND_DIMS", "RESHAPE")
    require(first.dims(0) == (), NOT_A_WRITE)
    return first

"""The Fourier transform as matrix products. A complex tensor is held as its two real parts."""

import numpy as np

from nncli.convert.importing import require
from nncli.convert.tflite.format.tensors import retyped
from nncli.convert.tflite.importer.lowerings.slicing import take
from nncli.convert.tflite.importer.lowerings.weighted import dense
from nncli.convert.tflite.importer.node import IMPORTS, Import, Node, Results, imports
from nncli.graph import Ref
from nncli.model import Array, Operand, tensor
from nncli.ops.arguments import F32

LONGEST = 4096  # the two matrices of such a transform take 64 MiB
MOVES = ("EXPAND_DIMS", "RESHAPE", "SQUEEZE", "TRANSPOSE")
ENDS = ("COMPLEX_ABS", "IMAG", "REAL", "SHAPE")


@imports("RFFT2D")
def transform(node: Node) -> Results:
    require(_ends_real(node), "its result is used as complex64, which NNAPI lacks")
    x, (height, width) = node.tensor(0), node.integer_list(1, 2)
    require(len(node.shape(0)) >= 2, "its input has no rows and columns")
    require(0 < min(height, width) <= max(height, width) <= LONGEST, f"a length exceeds {LONGEST}")
    x = _at_most(node, _at_most(node, x, -1, width), -2, height)
    *_, rows, columns = node.extents(x)
    real, imaginary = (_times(node, x, each) for each in _waves(width // 2 + 1, columns, width))
    if height > 1:
        *batch, last, final = range(len(node.shape(0)))
        order = [*batch, final, last]
        a, b = (node.add("TRANSPOSE", part, perm=order) for part in (real, imaginary))
        cosines, sines = _waves(height, rows, height)
        real = node.add("SUB", _times(node, a, cosines), _times(node, b, sines))
        imaginary = node.add("ADD", _times(node, a, sines), _times(node, b, cosines))
        real, imaginary = (node.add("TRANSPOSE", part, perm=order) for part in (real, imaginary))
    node.scope.parts[node.operator.outputs[0]] = real, imaginary
    return []


def way_for(node: Node) -> Import | None:
    """How to import an operator that reads a tensor which is held as two parts."""
    is_complex = node.operator.inputs[:1] and node.operator.inputs[0] in node.scope.parts
    return Import(_on_parts, through_float=False) if is_complex else None


def _ends_real(node: Node) -> bool:
    """Whether each use of a complex result only moves it, and then takes real numbers from it."""
    scope, pending, seen = node.scope, list(node.operator.outputs), set()
    while pending:
        if (index := pending.pop()) in seen or index in scope.subgraph.outputs:
            return False
        seen.add(index)
        for reader in (Node(scope, operator) for operator in scope.readers[index]):
            if reader.builtin not in (*MOVES, *ENDS) or index in reader.operator.inputs[1:]:
                return False
            pending += reader.operator.outputs if reader.builtin in MOVES else []
    return len(node.operator.outputs) == 1


def _at_most(node: Node, x: Ref, axis: int, length: int) -> Ref:
    """Crops an axis. An open one is padded first, so that it has exactly this length."""
    shape = x.operand.shape or ()
    if (extent := shape[axis]) is None:
        paddings = np.zeros((len(shape), 2), np.int32)
        paddings[axis, 1] = length
        x = node.add("PAD", x, paddings=paddings)
    elif extent <= length:
        return x
    return take(node, x, (..., slice(0, length), *[slice(None)] * (-1 - axis)), tensor(F32))


def _waves(frequencies: int, samples: int, period: int) -> tuple[Array, Array]:
    """The real and the imaginary part of the transform's matrix, [frequencies, samples]."""
    angles = np.arange(period) * (-2 * np.pi / period)
    places = np.outer(np.arange(frequencies), np.arange(samples)) % period
    cosines, sines = (wave(angles).round(12).astype(np.float32) for wave in (np.cos, np.sin))
    return cosines[places], sines[places]


def _times(node: Node, x: Ref, matrix: Array) -> Ref:
    filter, bias = map(node.builder.constant, (matrix, np.zeros(len(matrix), np.float32)))
    return dense(node, x, filter, bias, (*node.extents(x)[:-1], len(matrix)), tensor(F32))


def _on_parts(node: Node) -> Results:
    real, imaginary = parts = node.scope.parts[node.index(0)]
    if node.builtin == "SHAPE":
        return node.shape_of(real)
    if node.builtin == "COMPLEX_ABS":
        squares = (node.add("MUL", part, part) for part in parts)
        return node.finish("SQRT", node.add("ADD", *squares))
    if node.builtin in ENDS:
        return real if node.builtin == "REAL" else imaginary
    moved = [IMPORTS[node.builtin].function(_Part(node, part)) for part in parts]
    assert isinstance(moved[0], Ref) and isinstance(moved[1], Ref)
    node.scope.parts[node.operator.outputs[0]] = moved[0], moved[1]
    return []


class _Part(Node):
    """An operator that moves a complex tensor, as it applies to one part."""

    def __init__(self, node: Node, part: Ref) -> None:
        super().__init__(
            node.scope, node.operator, trusts_shapes=False, extra_reason=node.extra_reason
        )
        self._part = part

    def given(self, position: int) -> Ref:
        return super().given(position) if position else self._part

    def declared(self, position: int = 0) -> Operand:
        return retyped(super().declared(position), F32)

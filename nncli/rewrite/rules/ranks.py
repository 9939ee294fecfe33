"""Rules that bring an operation within NNAPI's types and ranks.

A tensor of a rank above 4 is stored with its leading axes merged. Each function here takes the
original shapes from `site.source_tensors`, and merges axes until at most four are left.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from nncli.graph import Builder, Ref
from nncli.model import Dims
from nncli.ops import Op, Trait, extra, standard_operation
from nncli.ops.arguments import B8, I32
from nncli.ops.families.reduction import Reduction
from nncli.rewrite.editing import as_temporary
from nncli.rewrite.forms import (
    MAX_RANK,
    around,
    convert,
    extents_of,
    holding,
    reshape,
    take_along,
    transpose,
    values_of,
)
from nncli.rewrite.rule import Fidelity, Results, Site, dims_of, require, rule
from nncli.rewrite.rules import movement

LARGEST_SPREAD = 2**24  # elements, of a tensor that is repeated where it was broadcast


def flattened(dims: Dims) -> Dims:
    """The shape in which a tensor of any rank is stored: its leading axes are merged."""
    return (
        dims if len(dims) <= MAX_RANK else (math.prod(dims[: 1 - MAX_RANK]), *dims[1 - MAX_RANK :])
    )


def _viewed(site: Site, position: int, dims: Sequence[int]) -> Ref:
    return reshape(site.builder, site.tensors[position], dims)


def _shape(site: Site, position: int = 0) -> Dims:
    return dims_of(site.source_tensors[position])


def _axis(site: Site, rank: int | None = None) -> int:
    return int(site.parameters.get("axis", -1)) % (rank or len(_shape(site)))


def _same_elements(site: Site) -> Ref:
    return site.x


def _cast(site: Site) -> Ref:
    return convert(site.builder, "CAST", site.x, site.y)


def _spread(builder: Builder, x: Ref, shape: Dims, result: Dims) -> Ref:
    """Repeats x, whose true shape is `shape`, as broadcasting to `result` would."""
    dims = (1,) * (len(result) - len(shape)) + shape
    multiples = [wanted // extent for wanted, extent in zip(result, dims, strict=True)]
    require(dims == result or math.prod(result) <= LARGEST_SPREAD, "an input would grow too large")
    if x.operand.data is not None:
        x = holding(builder, x, np.tile(values_of(x).reshape(dims), multiples))
    elif x.operand.type is B8 and shape != result:
        tiled = _tiled(builder, movement.as_bytes(builder, x), dims, multiples)
        return movement.as_booleans(builder, reshape(builder, tiled, flattened(result)))
    else:
        x = _tiled(builder, x, dims, multiples)
    return reshape(builder, x, flattened(result))


def _spread_inputs(site: Site) -> list[Ref]:
    result = dims_of(site.source_outputs[0])
    return [_spread(site.builder, x, _shape(site, n), result) for n, x in enumerate(site.tensors)]


def _select(site: Site) -> Ref:
    """SELECT does not broadcast."""
    return site.builder.add("SELECT", *_spread_inputs(site), output=site.y)


def _each_element(site: Site) -> Ref:
    result = dims_of(site.source_outputs[0])
    if len(result) <= MAX_RANK or len(site.tensors) == 1:
        return site.again(*site.tensors)
    shapes = [(1,) * (len(result) - len(dims)) + dims for dims in map(dims_of, site.source_tensors)]
    # Neighbouring axes merge if the same inputs are broadcast along both.
    axes = [axis for axis, extent in enumerate(result) if extent > 1]
    runs = [list(run) for _, run in groupby(axes, lambda axis: [s[axis] > 1 for s in shapes])]
    if len(runs) > MAX_RANK:
        return site.again(*_spread_inputs(site))
    merged = ([math.prod(shape[axis] for axis in run) for run in runs] for shape in shapes)
    return site.again(*(_viewed(site, position, dims) for position, dims in enumerate(merged)))


def _matmul(site: Site) -> Ref:
    """The standard operation has one batch for both sides."""
    batch, a, b = site.op.batch_dims, _shape(site, 0), _shape(site, 1)
    if math.prod(b[:-2]) == 1 and not site.op.transpose_a:
        rows = math.prod(a[:-1])
        return site.again(_viewed(site, 0, (rows, a[-1])), _viewed(site, 1, b[-2:]))
    builder, count = site.builder, math.prod(batch)
    return site.again(
        *(
            reshape(builder, _spread(builder, x, dims, batch + dims[-2:]), (count, *dims[-2:]))
            for x, dims in zip(site.tensors, (a, b), strict=True)
        )
    )


def _resize(site: Site) -> Ref:
    named = dict(site.parameters)
    if "size" in named:
        named["height"], named["width"] = named.pop("size")
    return replace(site, parameters=named).again(site.x)


def permute(builder: Builder, x: Ref, dims: Dims, order: Sequence[int]) -> Ref:
    """Transposes a tensor of any rank, whose true shape is `dims`."""
    moved = [axis for axis in order if dims[axis] > 1]
    ranks = {axis: rank for rank, axis in enumerate(sorted(moved))}
    runs = [
        [axis for _, axis in run]
        for _, run in groupby(enumerate(moved), lambda pair: ranks[pair[1]] - pair[0])
    ]
    blocks = sorted(runs)  # axes that stay neighbours move as one

    def sizes(some: Sequence[list[int]]) -> list[int]:
        return [math.prod(dims[axis] for axis in block) for block in some]

    if len(blocks) <= MAX_RANK:
        return transpose(builder, reshape(builder, x, sizes(blocks)), list(map(blocks.index, runs)))
    for place, block in enumerate(runs):  # each block in turn jumps forward to its place
        at = blocks.index(block)
        if at > place:
            parts = (blocks[:place], blocks[place:at], [block], blocks[at + 1 :])
            view = reshape(builder, x, [math.prod(sizes(part)) for part in parts])
            x = transpose(builder, view, (0, 2, 1, 3))
            blocks.insert(place, blocks.pop(at))
    return x


def _transpose(site: Site) -> Ref:
    return permute(site.builder, site.x, _shape(site), site.op.order)


def _join(site: Site) -> Ref:
    result = dims_of(site.source_outputs[0])
    outer = math.prod(result[: _axis(site, len(result))])
    rows = [
        _viewed(site, position, (outer, math.prod(dims_of(x)) // outer))
        for position, x in enumerate(site.tensors)
    ]
    return site.builder.add("CONCATENATION", *rows, axis=1, output=as_temporary(site.y, shape=None))


def _along_axis(site: Site) -> Ref:
    return site.again(_viewed(site, 0, around(_shape(site), _axis(site))), axis=1)


def _split(site: Site) -> list[Ref]:
    x = _viewed(site, 0, around(_shape(site), _axis(site)))
    outer, _, inner = dims_of(x)
    sizes = [math.prod(dims_of(y)) // (outer * inner) for y in site.outputs]
    ends = np.cumsum(sizes).tolist()
    return [
        take_along(site.builder, x, 1, range(e - n, e)) for e, n in zip(ends, sizes, strict=True)
    ]


def _slice(site: Site) -> Ref:
    x, dims = site.x, list(_shape(site))
    for axis, taken in enumerate(site.op.ranges):
        if taken != range(dims[axis]):
            view = reshape(site.builder, x, around(tuple(dims), axis))
            x, dims[axis] = take_along(site.builder, view, 1, taken), len(taken)
    return x


def _reverse(site: Site) -> Ref:
    (axis,) = map(site.op.x.axis, site.op.axes)
    return site.again(_viewed(site, 0, around(_shape(site), axis)), axes=[1])


def _pad(site: Site) -> Ref:
    x, dims = site.x, list(_shape(site))
    for axis, widths in enumerate(site.op.paddings):
        if any(widths):
            view = reshape(site.builder, x, around(tuple(dims), axis))
            x = site.again(view, paddings=[(0, 0), widths, (0, 0)])
            dims[axis] += sum(widths)
    return x


def _tiled(builder: Builder, x: Ref, shape: Dims, multiples: Sequence[int]) -> Ref:
    dims = list(shape)
    for axis, times in enumerate(multiples):
        if times != 1:
            view = reshape(builder, x, around(tuple(dims), axis))
            x = builder.add("TILE", view, multiples=(1, times, 1))
            dims[axis] *= times
    return x


def _tile(site: Site) -> Ref:
    return _tiled(site.builder, site.x, _shape(site), site.parameters["multiples"])


def _gather(site: Site) -> Ref:
    axis, (x, indices) = site.op.x.axis(site.op.axis), site.tensors
    if len(dims_of(site.source_outputs[0])) > MAX_RANK or len(_shape(site)) > MAX_RANK:
        x, axis = _viewed(site, 0, around(_shape(site), axis)), 1
        indices = _viewed(site, 1, [math.prod(dims_of(indices))])
    return site.again(x, indices, axis=axis)


def _reduce(site: Site) -> Ref:
    dims = _shape(site)
    reduced = {axis % len(dims) for axis in site.parameters["axes"]}
    runs = [(key, list(run)) for key, run in groupby(range(len(dims)), reduced.__contains__)]
    if len(runs) > MAX_RANK:
        x = permute(site.builder, site.x, dims, sorted(range(len(dims)), key=reduced.__contains__))
        kept = math.prod(dims_of(site.y))
        return site.again(reshape(site.builder, x, (kept, math.prod(dims) // kept)), axes=[1])
    x = _viewed(site, 0, [math.prod(dims[axis] for axis in run) for _, run in runs])
    return site.again(x, axes=[axis for axis, (is_reduced, _) in enumerate(runs) if is_reduced])


_FORMS: dict[str, Callable[[Site], Results]] = {
    **dict.fromkeys(("CONCATENATION", "PACK"), _join),
    **dict.fromkeys(("ARGMAX", "ARGMIN", "CUMSUM", "L2_NORMALIZATION"), _along_axis),
    **dict.fromkeys(("LOG_SOFTMAX", "SOFTMAX"), _along_axis),
    **dict.fromkeys(("MIRROR_PAD", "PAD", "PAD_V2"), _pad),
    **dict.fromkeys(("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"), _resize),
    **dict.fromkeys(("SLICE", "STRIDED_SLICE"), _slice),
    "BATCH_MATMUL": _matmul,
    "BROADCAST": lambda site: _spread_inputs(site)[0],
    "CAST_INT64": _cast,
    "GATHER": _gather,
    "REVERSE": _reverse,
    "SELECT_V2": _select,
    "SPLIT": _split,
    "TILE": _tile,
    "TRANSPOSE": _transpose,
}
_ONLY_MOVE = ("CONCATENATION", "PACK", "SLICE", "SPLIT", "STRIDED_SLICE", "TRANSPOSE")


def _form_of(op: Op) -> Callable[[Site], Results]:
    if Trait.RESHAPES in op.traits:
        return _same_elements
    if op.name in _FORMS:
        return _FORMS[op.name]
    require(op.is_elementwise or isinstance(op, Reduction), "it has no other form")
    return _each_element if op.is_elementwise else _reduce


@rule("moved to a type or rank that NNAPI has", fidelity=Fidelity.ROUNDING, takes_new_forms=True)
def restated(site: Site) -> Results:
    if _keeps_its_shapes(site):
        return site.builder.add(site.type, *site.tensors, output=site.y, **site.parameters)
    require(not site.op.pending, "its parameters arrive at run time")
    if site.type in _ONLY_MOVE and site.y.type is I32:
        return movement.moved_as_floats(site, _in_stored_shapes)
    only_moves = site.type in (*_ONLY_MOVE, "TILE") or Trait.RESHAPES in site.op.traits
    if only_moves and site.y.type is B8:
        return movement.moved_as_bytes(site, _in_stored_shapes)
    return _in_stored_shapes(site)


def _keeps_its_shapes(site: Site) -> bool:
    """Whether a widened operation differs from the standard one at most in its type."""
    op, operands = site.op, (*site.source_tensors, *site.source_outputs)
    if op.name not in extra.WIDENED or type(op) is standard_operation(op.name):
        return False
    if op.name == "BATCH_MATMUL" and op.a.dims[:-2] != op.b.dims[:-2]:
        return False
    is_low = all(len(extents_of(operand)) <= MAX_RANK for operand in operands)
    return is_low and op.has_one_output() and _FORMS.get(op.name) is not _resize


def _in_stored_shapes(site: Site) -> list[Ref]:
    made = _form_of(site.op)(site)
    pairs = zip([made] if isinstance(made, Ref) else made, site.outputs, strict=True)
    return [reshape(site.builder, result, extents_of(wanted)) for result, wanted in pairs]


@rule("GATHER_ND as GATHER", "GATHER_ND", takes_new_forms=True)
def gather_nd_as_gather(site: Site) -> Results:
    x, indices = site.tensors
    rows = movement.gather_nd(site.builder, x, _shape(site), indices, **site.parameters)
    return reshape(site.builder, rows, dims_of(site.y))

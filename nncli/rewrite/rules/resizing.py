"""Rules for resizes whose sampling an older feature level lacks."""

import numpy as np

from nncli.graph import Ref
from nncli.model import Array, OperandType, constant
from nncli.ops.arguments import Q8_SIGNED
from nncli.ops.families.resize import COLUMNS, ROWS, ResizeBilinear
from nncli.rewrite.forms import BYTES, stored_as_floats, take, truncated_as_stored
from nncli.rewrite.rule import Fidelity, Results, Site, dims_of, require, rule

AXES = (ROWS, COLUMNS)


def _require_nhwc(site: Site) -> None:
    require(not site.op.nchw, "it is NCHW")


@rule("a resize by scales as one by size", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def scales_as_size(site: Site) -> Results:
    require("width_scale" in site.parameters, "it is given a size, and not scales")
    named = {k: v for k, v in site.parameters.items() if not k.endswith("_scale")}
    height, width = map(site.op.output_extent, AXES)
    return site.builder.add(site.type, site.x, height=height, width=width, **named)


@rule("align_corners as a plain resize, cropped", "RESIZE_BILINEAR", fidelity=Fidelity.ROUNDING)
def corners_as_crop(site: Site) -> Results:
    """Where corners are a whole number of steps apart, a larger plain resize samples alike."""
    op, (batch, *extents, depth) = site.op, dims_of(site.x)
    _require_nhwc(site)
    require(op.align_corners or op.half_pixel_centers, "it aligns neither corners nor centres")
    targets = list(map(op.output_extent, AXES))
    height, width = (
        n * ((target - 1) // (n - 1)) if n > 1 else target
        for n, target in zip(extents, targets, strict=True)
    )
    require(height >= targets[0] and width >= targets[1], "it samples elsewhere")
    y = site.builder.add("RESIZE_BILINEAR", site.x, height=height, width=width)
    plain = ResizeBilinear(
        [site.x.operand, *(constant(n, OperandType.INT32) for n in (width, height))], [y.operand]
    )
    for axis, target in zip(AXES, targets, strict=True):
        pairs = zip(op.samples(axis), plain.samples(axis), strict=True)
        is_alike = all(np.array_equal(wanted, got[:target]) for wanted, got in pairs)
        require(is_alike or max(extents) == 1, "it samples elsewhere")
    return take(site.builder, y, [range(batch), *map(range, targets), range(depth)])


def _gathered(site: Site, x: Ref, axis: int, indices: Array) -> Ref:
    return site.builder.add("GATHER", x, constant(indices), axis=axis)


@rule("RESIZE_NEAREST_NEIGHBOR as GATHER", "RESIZE_NEAREST_NEIGHBOR")
def nearest_as_gather(site: Site) -> Results:
    _require_nhwc(site)
    rows = _gathered(site, site.x, ROWS, site.op.sources(ROWS))
    return _gathered(site, rows, COLUMNS, site.op.sources(COLUMNS))


@rule("an int8 RESIZE_BILINEAR in floats, to keep its rounding", "RESIZE_BILINEAR")
def signed_bilinear_in_floats(site: Site) -> Results:
    require(site.y.type is Q8_SIGNED, "it is not in int8")
    require(not site.op.pending, "its parameters arrive at run time")
    builder, stored = site.builder, stored_as_floats(site.builder, site.x)
    blended = site.again(stored, like=stored.operand)
    return truncated_as_stored(builder, builder.add("ADD", blended, [0.5]), site.y)


@rule("RESIZE_BILINEAR as GATHER, MUL and ADD", "RESIZE_BILINEAR", fidelity=Fidelity.ROUNDING)
def bilinear_as_blend(site: Site) -> Results:
    """The four corners are weighted and added in NNAPI's own order, so each rounds as it does."""
    _require_nhwc(site)
    builder, is_quantized = site.builder, site.y.type in BYTES
    rows, columns = map(site.op.samples, AXES)
    down, across = rows.weight[:, None, None], columns.weight[:, None]
    x = stored_as_floats(builder, site.x) if is_quantized else site.x
    weighted = [
        builder.add("MUL", _gathered(site, x, ROWS, indices), weight)
        for indices, weight in ((rows.lower, 1 - down), (rows.upper, down))
    ]
    total, *others = (
        builder.add("MUL", _gathered(site, row, COLUMNS, indices), weight)
        for indices, weight in ((columns.lower, 1 - across), (columns.upper, across))
        for row in weighted
    )
    for corner in others:
        total = builder.add("ADD", total, corner)
    if is_quantized:
        return truncated_as_stored(builder, builder.add("ADD", total, [0.5]), site.y)
    return total

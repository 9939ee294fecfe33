"""Rules for DEQUANTIZE_BLOCKS and FAKE_QUANTIZE."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from nncli.graph import Ref
from nncli.model import tensor
from nncli.ops import extra
from nncli.ops.arguments import F32
from nncli.ops.extra.low_bit import NARROWEST_RANGE, Rounding
from nncli.rewrite.evaluating import constant_results
from nncli.rewrite.forms import extents_of, reshape
from nncli.rewrite.rule import Results, Site, require, rule


@rule("blocks of weights as floats", "DEQUANTIZE_BLOCKS")
def blocks_as_floats(site: Site) -> Results:
    require(all(x.operand.data is not None for x in site.tensors), "they are not constants")
    return site.builder.constant(constant_results(site.op)[0])


def _adding(site: Site, shape: Sequence[int | None]) -> Callable[..., Ref]:
    """Adds operations whose results have this shape, as none is inferred from open extents."""
    return partial(site.builder.add, output=tensor(F32, shape))


@rule("DEQUANTIZE_BLOCKS as arithmetic", "DEQUANTIZE_BLOCKS")
def blocks_as_arithmetic(site: Site) -> Results:
    builder, bits = site.builder, site.op.bits
    require(extents_of(site.y).count(None) < 2, "RESHAPE can leave only one extent open")

    def by_block(x: Ref, length: int) -> Ref:
        real = x if x.operand.type is F32 else _adding(site, extents_of(x))("CAST", x)
        return reshape(builder, real, (None, length, 1))

    stored, scales, zero_points = map(by_block, site.tensors, (site.op.block * bits // 8, 1, 1))
    shifts = np.arange(0, 8, bits)
    add = _adding(site, (*extents_of(stored)[:2], len(shifts)))
    shifted, above = (
        add("FLOOR", add("MUL", stored, (0.5**each).tolist())) for each in (shifts, shifts + bits)
    )
    values = add("SUB", shifted, add("MUL", above, [2.0**bits]))
    return reshape(builder, add("MUL", add("SUB", values, zero_points), scales), extents_of(site.y))


@rule("FAKE_QUANTIZE as arithmetic", "FAKE_QUANTIZE")
def fake_quantize_as_arithmetic(site: Site) -> Results:
    x, extents, rounding = site.x, extents_of(site.x), site.op.rounding
    axes, steps = list(range(site.op.x.axis(site.op.axis), len(extents))), [float(rounding.steps)]
    each, group = _adding(site, extents), _adding(site, (*extents[: axes[0]], *[1] * len(axes)))
    above, below = (
        group("MAXIMUM", group("REDUCE_MAX", side, axes=axes, keep_dims=True), [0.0])
        for side in (x, each("NEG", x))
    )
    span = group("MAXIMUM" if rounding is Rounding.SYMMETRIC else "ADD", above, below)
    span = group("MAXIMUM", span, [NARROWEST_RANGE])
    scale = group("DIV", span, steps)
    scaling = ("DIV", scale) if rounding is Rounding.ONNX else ("MUL", group("DIV", steps, span))

    def rounded(add: Callable[..., Ref], real: Ref) -> Ref:
        return add(extra.ROUND, add(scaling[0], real, scaling[1]))

    y = rounded(each, x)
    if rounding is not Rounding.SYMMETRIC:
        y = each("MINIMUM", y, group("SUB", steps, rounded(group, below)))
    return each("MUL", y, scale)

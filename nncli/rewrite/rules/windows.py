"""Rules that bring a convolution's or a pool's kernel, stride and dilation within limits.

A quantized convolution rounds once, after its whole sum. So these rules rearrange the image and
the filter, and never split a quantized sum.

Filling a filter out with zeros is exact only for integers: NaN or infinity times zero is NaN, which
then spreads beyond its own windows. Floats have rules that split the sum instead.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from nncli.graph import Ref
from nncli.model import Array, ChannelQuantization, Operand
from nncli.ops.arguments import F32
from nncli.ops.common.window import Sweep, Window
from nncli.ops.numerics.activation import Activation
from nncli.rewrite.editing import as_temporary
from nncli.rewrite.forms import concatenate, reshape, take, take_along, values_of, zero_bias
from nncli.rewrite.rule import Fidelity, Results, Rule, Site, dims_of, is_float, require, rule

CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D", "GROUPED_CONV_2D")
POOLS = ("AVERAGE_POOL_2D", "L2_POOL_2D", "MAX_POOL_2D")
MOST_GROUPS = 128  # that each become a convolution
MOST_TILES = 64  # of a kernel; each costs a slice of the image
GROUPS_AT_ONCE = 16  # of a convolution that becomes dense ones
LARGEST_FILTER = 2**24  # elements, of one that a rule fills out with zeros


def window_of(site: Site) -> Window:
    require(not site.op.nchw, "it is NCHW")
    window: Window = site.op.window
    return window


def covers_image(window: Window) -> bool:
    """Whether the kernel is exactly the image, with no padding."""
    return all(s.taps == s.padded == s.extent for s in (window.rows, window.columns))


def _parameters(site: Site, rows: Sweep, columns: Sweep) -> dict[str, Any]:
    """The operation's parameters, with those of its window set to these sweeps."""
    named = {
        name: value for name, value in site.parameters.items() if not name.startswith("pad")
    } | {"stride_h": rows.stride, "stride_w": columns.stride}
    if "dilation_h" in named:
        named |= {"dilation_h": rows.dilation, "dilation_w": columns.dilation}
    if site.type in POOLS:
        named |= {"filter_h": rows.taps, "filter_w": columns.taps}
    sides = {
        "pad_top": rows.before,
        "pad_bottom": rows.after,
        "pad_left": columns.before,
        "pad_right": columns.after,
    }
    return named | (sides if any(sides.values()) else {"padding": "VALID"})


def _swept(
    site: Site, tensors: Sequence[Ref | Operand], sweeps: Sequence[Sweep], **changes: Any
) -> Ref:
    named = _parameters(site, *sweeps) | changes
    return site.builder.add(site.type, *tensors, output=replace(site.y, shape=None), **named)


def _image_part(site: Site, x: Ref, rows: range, columns: range) -> Ref:
    batch, _, _, depth = dims_of(x)
    return take(site.builder, x, [range(batch), rows, columns, range(depth)])


def _padded(site: Site, sweeps: Sequence[Sweep], extents: Sequence[int]) -> Ref:
    """The image with its leading padding, then padded or cropped at the end to these extents."""
    x = site.x
    widths = [
        [s.before, max(0, n - s.before - s.extent)] for s, n in zip(sweeps, extents, strict=True)
    ]
    if np.any(widths):
        x = site.builder.add("PAD", x, paddings=[[0, 0], *widths, [0, 0]])
    return _image_part(site, x, *map(range, extents))


def _zero_filled(filter: Operand, height: int, width: int, steps: Sequence[int] = (1, 1)) -> Array:
    """The filter's taps, `steps` apart, in a larger kernel of real zeros."""
    taps = values_of(filter)
    shape = (taps.shape[0], height, width, taps.shape[3])
    require(math.prod(shape) <= max(LARGEST_FILTER, 4 * taps.size), "its filter would be too large")
    larger = np.full(shape, filter.zero_point, taps.dtype)
    larger[:, :: steps[0], :: steps[1]][:, : taps.shape[1], : taps.shape[2]] = taps
    return larger


def _require_harmless_zeros(site: Site, spreads: bool, adds_zeros: bool = True) -> None:
    require(spreads or not (adds_zeros and is_float(site.y)), "its zeros would spread a NaN")


def spreading(exact: Rule) -> Rule:
    """A rule that fills filters out with zeros, for floats too."""
    build: Callable[..., Results] = exact.build
    return replace(
        exact,
        id=f"spreading_{exact.id}",
        name=f"{exact.name}, which can spread a NaN",
        build=partial(build, spreads=True),
        fidelity=Fidelity.APPROXIMATE,
    )


def _looked_up(site: Site, table: Ref, rows: Array, dims: Sequence[int]) -> Ref:
    """Feature level 1 has no slices, but it can pick the rows of a matrix."""
    require(rows.size <= LARGEST_FILTER, "its table would be too large")
    picked = site.builder.add("EMBEDDING_LOOKUP", rows.astype(np.int32).reshape(-1), table)
    return reshape(site.builder, picked, dims)


def _require_dilated(site: Site) -> tuple[Sweep, Sweep]:
    window = window_of(site)
    require(max(window.rows.dilation, window.columns.dilation) > 1, "it is not dilated")
    return window.rows, window.columns


@rule("dilation as SPACE_TO_BATCH_ND and back", *CONVOLUTIONS, fidelity=Fidelity.ROUNDING)
def dilation_as_batches(site: Site) -> Results:
    builder, sweeps = site.builder, _require_dilated(site)
    block = [sweep.dilation for sweep in sweeps]
    widths = [[sweep.before, sweep.after + -sweep.padded % sweep.dilation] for sweep in sweeps]
    x = builder.add("SPACE_TO_BATCH_ND", site.x, block_size=block, paddings=widths)
    dense = _swept(site, [x, *site.tensors[1:]], [Sweep(s.extent, s.taps) for s in sweeps])
    spread = builder.add("BATCH_TO_SPACE_ND", dense, block_size=block)
    return _image_part(site, spread, *(range(0, s.positions * s.stride, s.stride) for s in sweeps))


@rule("dilation as a larger filter", *CONVOLUTIONS, fidelity=Fidelity.ROUNDING)
def dilation_as_zeros(site: Site, spreads: bool = False) -> Results:
    _require_harmless_zeros(site, spreads)
    (rows, columns), (x, filter, bias) = _require_dilated(site), site.tensors
    taps = _zero_filled(filter.operand, rows.span, columns.span, (rows.dilation, columns.dilation))
    sweeps = [replace(sweep, taps=sweep.span, dilation=1) for sweep in (rows, columns)]
    return _swept(site, [x, filter.operand.holding(taps), bias], sweeps)


@rule("dilation as EMBEDDING_LOOKUP", *CONVOLUTIONS, fidelity=Fidelity.ROUNDING)
def dilation_as_lookup(site: Site) -> Results:
    """Each window becomes an image of its own. Row 0 of the table is the padding."""
    builder, sweeps, (*image, depth) = site.builder, _require_dilated(site), dims_of(site.x)
    require(is_float(site.y), "it is not in floats")
    require(math.prod(image) <= LARGEST_FILTER, "its table would be too large")
    zeros = builder.operand(as_temporary(site.y).holding(np.zeros((1, depth))))
    table = concatenate(builder, [zeros, reshape(builder, site.x, (math.prod(image), depth))], 0)
    rows = window_of(site).patches(np.arange(1, math.prod(image) + 1).reshape(*image, 1))
    windows = _looked_up(site, table, rows, (math.prod(rows.shape[:3]), *rows.shape[3:5], depth))
    sums = _swept(site, [windows, *site.tensors[1:]], [Sweep(s.taps, s.taps) for s in sweeps])
    return reshape(builder, sums, dims_of(site.y))


@rule("a stride as SPACE_TO_DEPTH", "CONV_2D", fidelity=Fidelity.ROUNDING)
def stride_as_depth(site: Site, spreads: bool = False) -> Results:
    """Each block of stride × stride pixels becomes one, so the kernel shrinks too."""
    window, (_, filter, bias) = window_of(site), site.tensors
    sweeps, block = (
        (window.rows, window.columns),
        math.gcd(window.rows.stride, window.columns.stride),
    )
    require(block > 1 and all(s.dilation == 1 for s in sweeps), "it has no common stride")
    _require_harmless_zeros(site, spreads, any(sweep.taps % block for sweep in sweeps))
    height, width = (-(-sweep.taps // block) for sweep in sweeps)
    extents = [
        (s.positions - 1) * s.stride + taps * block
        for s, taps in zip(sweeps, (height, width), strict=True)
    ]
    x = site.builder.add("SPACE_TO_DEPTH", _padded(site, sweeps, extents), block_size=block)
    taps = _zero_filled(filter.operand, height * block, width * block)
    blocks = taps.reshape(len(taps), height, block, width, block, -1).swapaxes(2, 3)
    packed = filter.operand.holding(blocks.reshape(len(taps), height, width, -1))
    coarse = [Sweep(0, 0, sweep.stride // block) for sweep in sweeps]
    return _swept(site, [x, packed, bias], coarse)


@rule("TRANSPOSE_CONV_2D as CONV_2D", "TRANSPOSE_CONV_2D", fidelity=Fidelity.ROUNDING)
def transposed_as_depth(site: Site, spreads: bool = False) -> Results:
    """Each pixel of a stride × stride block of the result gets channels of its own."""
    builder, window, (x, filter, bias) = site.builder, window_of(site), site.tensors
    sweeps, block = (window.rows, window.columns), window.rows.stride
    require(window.columns.stride == block, "its strides differ")
    _require_harmless_zeros(site, spreads, any(sweep.taps % block for sweep in sweeps))
    height, width = (-(-sweep.taps // block) for sweep in sweeps)
    taps = _zero_filled(filter.operand, height * block, width * block)
    phases = taps.reshape(len(taps), height, block, width, block, -1).transpose(2, 4, 0, 1, 3, 5)
    flipped = phases.reshape(len(taps) * block**2, height, width, -1)[:, ::-1, ::-1]
    channels = filter.operand.channels
    channels = channels and replace(channels, scales=channels.scales * block**2)
    y = builder.add(
        "CONV_2D",
        x,
        replace(filter.operand, channels=channels).holding(flipped),
        bias.operand.holding(np.tile(values_of(bias), block**2)),
        pad_top=height - 1,
        pad_bottom=height - 1,
        pad_left=width - 1,
        pad_right=width - 1,
        activation=site.op.activation,
        output=as_temporary(site.y, shape=None),
    )
    y = builder.add("DEPTH_TO_SPACE", y, block_size=block) if block > 1 else y
    return _image_part(site, y, *(range(s.before, s.before + s.extent) for s in sweeps))


@rule("TRANSPOSE_CONV_2D as several CONV_2D", "TRANSPOSE_CONV_2D", fidelity=Fidelity.ROUNDING)
def transposed_in_phases(site: Site) -> Results:
    """One for each pixel of a stride × stride block of the result, with only its own taps."""
    builder, window, (x, filter, bias) = site.builder, window_of(site), site.tensors
    sweeps, block = (window.rows, window.columns), window.rows.stride
    require(is_float(site.y) and block**2 <= MOST_TILES, "it is not in floats, or has many phases")
    require(window.columns.stride == block > 1, "its strides differ, or are 1")
    require(min(s.taps for s in sweeps) >= block, "some pixels of its result have no taps")
    counts = [-(-(s.before + s.extent) // block) for s in sweeps]
    phases = []
    for row, column in product(range(block), repeat=2):
        taps = values_of(filter)[:, row::block, column::block][:, ::-1, ::-1]
        reaches = zip(dims_of(x)[1:3], taps.shape[1:3], counts, strict=True)
        own = [Sweep(n, k, before=k - 1, after=count - n) for n, k, count in reaches]
        tensors = _padded(site, own, [s.padded for s in own]), filter.operand.holding(taps), bias
        phases.append(
            builder.add("CONV_2D", *tensors, padding="VALID", activation=site.op.activation)
        )
    y = builder.add("DEPTH_TO_SPACE", concatenate(builder, phases, 3), block_size=block)
    return _image_part(site, y, *(range(s.before, s.before + s.extent) for s in sweeps))


@rule(
    "a stride as a smaller one and subsampling", *CONVOLUTIONS, *POOLS, fidelity=Fidelity.ROUNDING
)
def stride_in_steps(site: Site, size: int) -> Results:
    window = window_of(site)
    sweeps = (window.rows, window.columns)
    require(max(sweep.stride for sweep in sweeps) > size, "its stride is small already")
    first = [max(n for n in range(1, size + 1) if sweep.stride % n == 0) for sweep in sweeps]
    fine = [replace(sweep, stride=stride) for sweep, stride in zip(sweeps, first, strict=True)]
    steps = [sweep.stride // stride for sweep, stride in zip(sweeps, first, strict=True)]
    kept = [range(0, s.positions * n, n) for s, n in zip(sweeps, steps, strict=True)]
    return _image_part(site, _swept(site, site.tensors, fine), *kept)


@rule("subsampling as pools of one pixel", "STRIDED_SLICE")
def subsampling_as_pools(site: Site, size: int) -> Results:
    x, dims, ranges = site.x, dims_of(site.x), site.op.ranges
    steps = [taken.step for taken in ranges]
    is_regular = ranges == [range(0, n, step) for n, step in zip(dims, steps, strict=True)]
    require(len(dims) == 4 and is_regular and steps[0] == steps[3] == 1, "it does not subsample")
    down, across = steps[1:3]
    require(min(down, across) > 0 and not site.op.shrink_mask, "it does not subsample")
    while max(down, across) > 1:
        h, w = (max(n for n in range(1, size + 1) if left % n == 0) for left in (down, across))
        require(max(h, w) > 1, "a step has no small factor")
        x = site.builder.add(
            "MAX_POOL_2D", x, padding="VALID", stride_h=h, stride_w=w, filter_h=1, filter_w=1
        )
        down, across = down // h, across // w
    return x


def _grouped_filter(site: Site) -> tuple[Operand, int]:
    """Any convolution's filter as GROUPED_CONV_2D has it, and the number of groups."""
    filter, taps = site.tensors[1].operand, values_of(site.tensors[1])
    if site.type == "DEPTHWISE_CONV_2D":
        channels = filter.channels and replace(filter.channels, axis=0)
        filter = replace(filter, channels=channels).holding(taps.transpose(3, 1, 2, 0))
    return filter, site.op.x.extent(3) // dims_of(filter)[3]


def _without_groups(parameters: dict[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in parameters.items() if k not in ("depth_multiplier", "groups")}


class _Tiling(NamedTuple):
    """Each tile of a kernel, with the shifted copy of the image that it reads."""

    images: list[Ref]
    filters: list[Array]
    sweeps: list[Sweep]


def _tiling(site: Site, filter: Operand, size: int, is_ragged: bool = False) -> _Tiling:
    """The last tiles are filled out with zeros, unless they may be smaller than the others."""
    window = window_of(site)
    sweeps = (window.rows, window.columns)
    require(max(s.taps for s in sweeps) > size, "its kernel is small already")
    require(size == 1 or all(s.dilation == 1 for s in sweeps), "it is dilated")
    counts = [-(-sweep.taps // size) for sweep in sweeps]
    require(math.prod(counts) <= MOST_TILES, "it would have too many tiles")
    tall, wide = (-(-s.taps // count) for s, count in zip(sweeps, counts, strict=True))
    height, width = (s.taps for s in sweeps) if is_ragged else (counts[0] * tall, counts[1] * wide)
    down, across = ((sweep.positions - 1) * sweep.stride for sweep in sweeps)
    dy, dx = (sweep.dilation for sweep in sweeps)
    image = _padded(site, sweeps, (down + (height - 1) * dy + 1, across + (width - 1) * dx + 1))
    taps = _zero_filled(filter, height, width)
    corners = list(product(range(0, height, tall), range(0, width, wide)))
    tiles = [taps[:, r : r + tall, c : c + wide] for r, c in corners]
    return _Tiling(
        [
            _image_part(
                site, image, range(r * dy, r * dy + down + h), range(c * dx, c * dx + across + w)
            )
            for (r, c), (_, h, w, _) in zip(corners, (tile.shape for tile in tiles), strict=True)
        ],
        tiles,
        [Sweep(0, 0, sweep.stride) for sweep in sweeps],
    )


@rule("a large kernel as a sum of tiles", *CONVOLUTIONS, fidelity=Fidelity.ROUNDING)
def kernel_as_sum(site: Site, size: int) -> Results:
    require(site.y.type is F32, "in a narrower type, each tile would round or overflow")
    builder, (_, filter, bias) = site.builder, site.tensors
    images, tiles, sweeps = _tiling(site, filter.operand, size, is_ragged=True)
    no_bias = builder.operand(zero_bias(site.y, filter.operand, site.op.channels))
    *first, last = (
        _swept(site, [x, filter.operand.holding(tile), b], sweeps, activation=Activation.NONE)
        for x, tile, b in zip(images, tiles, [bias, *[no_bias] * (len(tiles) - 1)], strict=True)
    )
    total = reduce(lambda a, b: builder.add("ADD", a, b), first)
    return builder.add("ADD", total, last, activation=site.op.activation)


@rule("a large kernel as tiles", *CONVOLUTIONS, fidelity=Fidelity.ROUNDING)
def kernel_in_tiles(site: Site, size: int, spreads: bool = False) -> Results:
    """The tiles' images become further channels of each group, so there is still one sum."""
    builder, (filter, groups) = site.builder, _grouped_filter(site)
    images, tiles, sweeps = _tiling(site, filter, size)
    _require_harmless_zeros(site, spreads, len(tiles) * tiles[0].size > values_of(filter).size)
    named = _without_groups(_parameters(site, *sweeps))
    tensors = filter.holding(np.concatenate(tiles, 3)), site.tensors[2]
    if groups == 1:
        x = concatenate(builder, images, 3)
        return builder.add("CONV_2D", x, *tensors, output=site.y, **named)
    *image, depth = dims_of(images[0])
    by_group = [reshape(builder, x, (math.prod(image), groups, depth // groups)) for x in images]
    x = reshape(builder, concatenate(builder, by_group, 2), (*image, depth * len(images)))
    return builder.add("GROUPED_CONV_2D", x, *tensors, groups=groups, output=site.y, **named)


def _as_dense(site: Site, groups_at_once: int | None = None) -> Ref:
    """A CONV_2D for each run of so many groups, whose filter is zero between the groups."""
    builder, (x, _, bias), (filter, groups) = site.builder, site.tensors, _grouped_filter(site)
    taps, step = filter.value(), groups_at_once or groups
    writes, reads = len(taps) // groups, taps.shape[3]  # channels, of one group
    require(taps.size * step <= LARGEST_FILTER, "its filter would be too large")
    parts = []
    for first in range(0, groups, step):
        count = min(step, groups - first)
        written = slice(first * writes, (first + count) * writes)
        dense = np.full(
            (count, writes, *taps.shape[1:3], count, reads), filter.zero_point, taps.dtype
        )
        for group, own in enumerate(np.split(taps[written], count)):
            dense[group, :, :, :, group] = own
        channels = filter.channels and ChannelQuantization(0, filter.channels.scales[written])
        tensors = (
            take_along(
                builder, x, 1 if site.op.nchw else 3, range(first * reads, (first + count) * reads)
            ),
            replace(filter, channels=channels).holding(
                dense.reshape(count * writes, *taps.shape[1:3], -1)
            ),
            take_along(builder, bias, 0, range(len(taps))[written]),
        )
        named, y = _without_groups(site.parameters), as_temporary(site.y, shape=None)
        parts.append(builder.add("CONV_2D", *tensors, output=y, **named))
    return concatenate(builder, parts, 1 if site.op.nchw else 3)


@rule(
    "a grouped or depthwise convolution as several dense ones",
    *CONVOLUTIONS[1:],
    fidelity=Fidelity.ROUNDING,
)
def groups_in_blocks(site: Site, spreads: bool = False) -> Results:
    """One dense filter would grow by the number of groups, and these by a fixed factor."""
    require(_grouped_filter(site)[1] > 2 * GROUPS_AT_ONCE, "it has few groups")
    _require_harmless_zeros(site, spreads)
    return _as_dense(site, GROUPS_AT_ONCE)


@rule(
    "a grouped or depthwise convolution as a dense one",
    *CONVOLUTIONS[1:],
    fidelity=Fidelity.ROUNDING,
)
def groups_as_zeros(site: Site, spreads: bool = False) -> Results:
    _require_harmless_zeros(site, spreads, _grouped_filter(site)[1] > 1)
    return _as_dense(site)


@rule("a depthwise convolution as MUL and ADD", "DEPTHWISE_CONV_2D", fidelity=Fidelity.ROUNDING)
def depthwise_as_products(site: Site) -> Results:
    builder, window, (_, filter, bias) = site.builder, window_of(site), site.tensors
    sweeps, taps = (window.rows, window.columns), values_of(filter)[0]
    require(site.y.type is F32, "in a narrower type, each product would round or overflow")
    require(site.op.depth_multiplier == 1, "it multiplies the depth")
    require(taps[..., 0].size <= MOST_TILES, "it has too many taps")
    image, products = _padded(site, sweeps, [sweep.padded for sweep in sweeps]), []
    for tap in np.ndindex(taps.shape[:2]):
        pairs = zip(sweeps, tap, strict=True)
        read = (range(n * s.dilation, s.padded, s.stride)[: s.positions] for s, n in pairs)
        products.append(builder.add("MUL", _image_part(site, image, *read), taps[tap]))
    total = reduce(lambda a, b: builder.add("ADD", a, b), products)
    return builder.add("ADD", total, bias, activation=site.op.activation)


@rule("a CONV_2D for each group", *CONVOLUTIONS[1:], fidelity=Fidelity.ROUNDING)
def groups_apart(site: Site) -> Results:
    require(_grouped_filter(site)[1] <= MOST_GROUPS, "it has too many groups")
    return _as_dense(site, 1)


@rule("a CONV_2D for each group that is looked up", *CONVOLUTIONS[1:], fidelity=Fidelity.ROUNDING)
def groups_looked_up(site: Site) -> Results:
    builder, (filter, groups), (*image, depth) = (
        site.builder,
        _grouped_filter(site),
        dims_of(site.x),
    )
    require(is_float(site.y) and not site.op.nchw, "it is not in floats, or is NCHW")
    require(groups <= MOST_GROUPS, "it has too many groups")
    table = reshape(builder, site.x, (math.prod(image) * groups, depth // groups))
    named, parts = _without_groups(site.parameters), []
    arrays = (np.split(values_of(each), groups) for each in (filter, site.tensors[2]))
    for group, (taps, bias) in enumerate(zip(*arrays, strict=True)):
        rows = np.arange(group, dims_of(table)[0], groups)
        x = _looked_up(site, table, rows, (*image, depth // groups))
        parts.append(builder.add("CONV_2D", x, filter.holding(taps), bias, **named))
    return concatenate(builder, parts, 3)


@rule("a large MAX_POOL_2D as several small ones", "MAX_POOL_2D")
def maximum_in_steps(site: Site, size: int) -> Results:
    """The maximum of overlapping maxima. Each step takes the padding that its window allows."""
    window, x = window_of(site), site.x
    sweeps = [window.rows, window.columns]
    require(max(s.taps for s in sweeps) > size, "its kernel is small already")
    require(max(s.taps for s in sweeps) <= MOST_TILES * (size - 1), "it needs too many steps")
    while max(sweep.taps for sweep in sweeps) > size:
        steps, sweeps = map(list, zip(*(_first_step(s, size) for s in sweeps), strict=True))
        x = _swept(site, [x], steps, activation=Activation.NONE)
    return _swept(site, [x], sweeps)


def _first_step(sweep: Sweep, size: int) -> tuple[Sweep, Sweep]:
    """A pool of at most `size` taps, and the pool that remains after it."""
    if not (sweep.before or sweep.after) and (factor := _common_factor(sweep, size)) > 1:
        return _factored(sweep, factor)
    taps = min(size, sweep.taps - size + 1) if sweep.taps > size else 1
    before, after = min(sweep.before, taps - 1), min(sweep.after, taps - 1)
    step = Sweep(sweep.extent, taps, before=before, after=after)
    left = (sweep.taps - taps + 1, sweep.stride, 1, sweep.before - before, sweep.after - after)
    return step, Sweep(step.positions, *left)


def _common_factor(sweep: Sweep, size: int) -> int:
    """The largest block up to `size` that divides the kernel and, if it is used, the stride."""
    whole = math.gcd(sweep.taps, sweep.stride if sweep.positions > 1 else 0)
    return max(n for n in range(1, size + 1) if whole % n == 0)


def _factored(sweep: Sweep, factor: int) -> tuple[Sweep, Sweep]:
    covered = (sweep.positions - 1) * sweep.stride + sweep.taps
    stride = sweep.stride // factor if sweep.positions > 1 else 1
    step = Sweep(sweep.extent, factor, factor)
    require(sweep.positions > 1 or step.positions == covered // factor, "pixels are left over")
    return step, Sweep(step.positions, sweep.taps // factor, stride)


def _average_in_steps(site: Site, size: int) -> Ref:
    window, x = window_of(site), site.x
    sweeps = [window.rows, window.columns]
    require(max(s.taps for s in sweeps) > size, "its kernel is small already")
    require(not any(s.before or s.after for s in sweeps), "it is padded")
    while max(sweep.taps for sweep in sweeps) > size:
        factors = [_common_factor(sweep, size) for sweep in sweeps]
        require(max(factors) > 1, "its kernel has no small factor")
        steps, sweeps = map(list, zip(*map(_factored, sweeps, factors), strict=True))
        x = _swept(site, [x], steps, activation=Activation.NONE)
    return _swept(site, [x], sweeps)


@rule("a large pool as several small ones", *POOLS[:2], fidelity=Fidelity.ROUNDING)
def float_average_in_steps(site: Site, size: int) -> Results:
    require(is_float(site.y), "each quantized step would round")
    return _average_in_steps(site, size)


@rule("a large pool as several that each round", "AVERAGE_POOL_2D", fidelity=Fidelity.APPROXIMATE)
def rounded_average_in_steps(site: Site, size: int) -> Results:
    return _average_in_steps(site, size)


@rule(
    "stride 1 where the kernel covers the image", *CONVOLUTIONS, *POOLS, fidelity=Fidelity.ROUNDING
)
def idle_stride(site: Site) -> Results:
    window = window_of(site)
    sweeps = [window.rows, window.columns]
    plain = [replace(s, stride=1) if s.padded == s.span else s for s in sweeps]
    require(plain != sweeps, "its kernel does not cover the image")
    return _swept(site, site.tensors, plain)

"""The kernels for `Map`, which is any formula over any strides, and for `Border`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace

from nncli.compiler.codegen.indexing import advance, moved, tile_start
from nncli.compiler.codegen.kernel import Kernel, encode, read
from nncli.compiler.codegen.shuffles import interleaved, is_shuffled, load_transposed
from nncli.compiler.codegen.values import Index, Pointer, constant
from nncli.compiler.ir.layers import Border, Map
from nncli.compiler.ir.views import Table, View, ceil_div, collapse
from nncli.compiler.targets.target import CACHE_LINE_BYTES, SHUFFLE_BYTES, Target
from nncli.model.extents import estimate, is_fixed

LOOP_INSTRUCTIONS = 8
INSTRUCTIONS_PER_CYCLE = 5  # of LLVM IR, where many are addresses that fold away
LONG_FORMULA, FEWEST_FOR_WIDER_STRIPS = 5, 2**15
MOST_INTERLEAVED = 4
MOST_TRANSPOSED = 4
BLOCK_BYTES, BLOCK_COLUMNS = 2048, 32
"""The transposed parts of a block lie on the stack, which a kernel uses less than a page of."""
OPEN_BLOCK_SIDE = 16


def emit_map(kernel: Kernel, layer: Map) -> None:
    moves = [layer.displacement] if layer.displacement else []
    views = at_least_1d(collapse([layer.output, *layer.operands, *moves]))
    count = 1 + len(layer.operands)
    layer, moves = replace(layer, output=views[0], operands=tuple(views[1:count])), views[count:]
    if not moves and _has_interleaved_output(layer, kernel.target):
        _interleaving(kernel, layer)
    elif not moves and (axis := _transposed_axis(layer)) is not None:
        others = [other for other in range(layer.output.rank - 1) if other != axis]
        _in_blocks(kernel, layer.with_views(lambda view: view.transpose([*others, axis, -1])))
    else:
        _in_strips(kernel, layer, moves)


def _in_strips(kernel: Kernel, layer: Map, moves: Sequence[View]) -> None:
    views = [layer.output, *layer.operands, *moves]
    lanes = lanes_for(layer.output.shape[-1], kernel.target)
    if _is_worth_wider_strips(layer, lanes):
        lanes *= 2
    is_scatter = any(stride for view in moves for stride in view.strides)
    is_in_place = any(view.buffer is layer.output.buffer for view in layer.operands)
    if is_in_place or (is_scatter and moves[0].strides[-1]):  # overlapping strips would not do
        lanes = 1
    bases = kernel.addresses(views)
    with kernel.nested({}) if is_scatter else nullcontext():
        for position, width in kernel.strips(layer.output.shape, lanes):
            with _costed(kernel, layer, lanes) if width == lanes else nullcontext():
                pointers = advance(bases, views, position)
                if moves:
                    pointers[0] += pointers.pop().load()
                kernel.finish(layer, [], pointers, width)


def _is_worth_wider_strips(layer: Map, lanes: int) -> bool:
    """Bytes should fill a register, and a long formula should not wait for its own results."""
    width = layer.output.shape[-1]
    if layer.output.element.is_quantized and lanes < SHUFFLE_BYTES:
        return is_fixed(width) and width >= 4 * SHUFFLE_BYTES
    has_long_rows = is_fixed(width) and width >= 16 * lanes
    is_large = estimate(layer.output.size) >= FEWEST_FOR_WIDER_STRIPS
    fits_registers = layer.output.dtype.itemsize <= 4 and not _gathers(layer)
    return has_long_rows and is_large and fits_registers and layer.epilogue.length >= LONG_FORMULA


def _gathers(layer: Map) -> bool:
    return any(isinstance(view, Table) for view in layer.operands)


@contextmanager
def _costed(kernel: Kernel, layer: Map, elements: int) -> Iterator[None]:
    """Estimates the layer's cycles from the code inside, which computes this many elements."""
    start = kernel.length
    yield
    each = (kernel.length - start + LOOP_INSTRUCTIONS) / INSTRUCTIONS_PER_CYCLE
    kernel.cycles = ceil_div(estimate(layer.output.size), elements) * each


def _has_interleaved_output(layer: Map, target: Target) -> bool:
    """Whether a few planes become the channels of pixels."""
    *outer, channels = layer.output.shape
    if not (outer and is_fixed(channels) and channels <= MOST_INTERLEAVED):
        return False
    are_planes = all(view.strides[-2] in (0, 1) for view in layer.operands)
    is_dense = layer.output.strides[-2:] == (channels, 1)
    is_long = estimate(outer[-1]) >= 2 * target.lanes
    return are_planes and is_dense and is_long and not _gathers(layer)


def _interleaving(kernel: Kernel, layer: Map) -> None:
    """Vectors go along the pixels, one for each channel."""
    *pixels, channels = layer.output.shape
    views, lanes = [layer.output, *layer.operands], 2 * kernel.target.lanes
    bases = kernel.addresses(views)
    for position, width in kernel.strips(pixels, lanes):
        with _costed(kernel, layer, lanes * channels) if width == lanes else nullcontext():
            planes = []
            for channel in range(channels):
                pointers = advance(bases[1:], layer.operands, [*position, channel])
                pairs = zip(layer.operands, pointers, strict=True)
                operands = (read(view.pick(-1, 0), pointer, width) for view, pointer in pairs)
                value = kernel.evaluate(layer.epilogue, *operands)
                planes.append(encode(layer.output.element, value).splat(width))
            moved(bases[0], position, layer.output.strides).store(interleaved(planes))


def _transposed_axis(layer: Map) -> int | None:
    """An axis along which an operand is contiguous, if it is far from that along the last."""
    axes = range(layer.output.rank - 1)
    return next((a for view in layer.operands for a in axes if _is_transposed(view, a)), None)


def _is_transposed(view: View, axis: int) -> bool:
    if isinstance(view, Table) or view.strides[axis] != 1 or is_shuffled(view.strides[-1]):
        return False
    side = SHUFFLE_BYTES // view.element.storage.itemsize
    return all(not is_fixed(n) or n >= side for n in (view.shape[axis], view.shape[-1]))


def _in_blocks(kernel: Kernel, layer: Map) -> None:
    """Takes the last two axes a block at a time, and first transposes the operands that need it.

    So each line of the cache is fetched once, and whole vectors are read and written.
    """
    *outer, height, width = layer.output.shape
    transposed = [view for view in dict.fromkeys(layer.operands) if _is_transposed(view, -2)]
    sizes = [view.element.storage.itemsize for view in transposed[:MOST_TRANSPOSED]]
    side = SHUFFLE_BYTES // min(sizes)
    columns = _block_side(width, max(BLOCK_COLUMNS, CACHE_LINE_BYTES // sum(sizes)), side)
    rows = _block_side(height, BLOCK_BYTES // (max(columns, BLOCK_COLUMNS) * sum(sizes)), side)
    copies = {
        view: kernel.stack(rows * columns * size, view.element.storage)
        for view, size in zip(transposed, sizes, strict=False)
    }
    views = [layer.output, *layer.operands]
    bases = kernel.addresses(views)
    inner = [View(v.buffer, (rows, columns), (columns, 1)) if v in copies else v for v in views]
    inner = [replace(v, shape=(rows, columns), strides=v.strides[-2:]) for v in inner]
    block = replace(layer, output=inner[0], operands=tuple(inner[1:]))
    lanes = lanes_for(columns, kernel.target)

    def whole_block(corner: Sequence[Index]) -> None:
        starts = dict(zip(views, advance(bases, views, corner), strict=True))
        for view, copy in copies.items():
            _transpose(kernel, starts[view], view.strides[-1], copy, rows, columns)
        pointers = [copies.get(view, starts[view]) for view in views]
        for row, strip in kernel.nest([rows, ceil_div(columns, lanes)]):
            with _costed(kernel, layer, lanes):
                position = row, tile_start(strip, lanes, columns)
                kernel.finish(block, [], advance(pointers, inner, position), lanes)
        kernel.cycles += estimate(layer.output.size) * sum(sizes) / 8

    grid = [*outer, ceil_div(height, rows), ceil_div(width, columns)]
    for *position, down, across in kernel.sweep(grid):
        corner = *position, tile_start(down, rows, height), tile_start(across, columns, width)
        if is_fixed(height, width):
            whole_block(corner)
            continue
        fits = (kernel.index(height) >= rows) & (kernel.index(width) >= columns)
        with kernel.when(fits):
            whole_block(corner)
        with kernel.when(~fits):
            top, left = kernel.index(down) * rows, kernel.index(across) * columns
            for row in kernel.loop((top + rows).minimum(height), start=top):
                for column in kernel.loop((left + columns).minimum(width), start=left):
                    kernel.finish(layer, [], advance(bases, views, [*position, row, column]), 1)


def _block_side(extent: int, most: int, multiple: int) -> int:
    if is_fixed(extent):
        return even_part(extent, most, multiple)
    return max(min(OPEN_BLOCK_SIDE, most), multiple)


def _transpose(
    kernel: Kernel, source: Pointer, stride: int, copy: Pointer, rows: int, columns: int
) -> None:
    """Makes a dense copy of a block whose columns are contiguous, and `stride` apart."""
    source, copy = (each.cast(f"u{each.dtype.itemsize}") for each in (source, copy))
    side = SHUFFLE_BYTES // source.dtype.itemsize
    lanes = min(kernel.target.lanes_of(source.dtype), 1 << columns.bit_length() - 1)
    for across, down in kernel.nest([ceil_div(columns, lanes), ceil_div(rows, side)]):
        corner = tile_start(down, side, rows), tile_start(across, lanes, columns)
        vectors = load_transposed(moved(source, corner, (1, stride)).opaque(), lanes, stride)
        first = moved(copy, corner, (columns, 1))
        for row, vector in enumerate(vectors):
            (first + row * columns).store(vector)


def emit_border(kernel: Kernel, layer: Border) -> None:
    element, inside = layer.output.element, layer.output
    fill = encode(element, constant(kernel, layer.fill, element.compute))
    for axis, (before, after) in enumerate(layer.widths):
        end = inside.shape[axis] - after
        for side in inside.slice(axis, 0, before), inside.slice(axis, end, after):
            if side.size:
                (side,) = at_least_1d(collapse([side]))
                lanes = min(kernel.target.lanes_of(element.storage), estimate(side.shape[-1]))
                lanes = 1 << lanes.bit_length() - 1 if side.strides[-1] == 1 else 1
                with kernel.nested({}):
                    for position, width in kernel.strips(side.shape, lanes, unroll=2):
                        kernel.address(side, position).store(fill.splat(width))
                kernel.cycles += estimate(side.size) / lanes
        inside = inside.slice(axis, before, end - before)


def at_least_1d(views: list[View]) -> list[View]:
    return views if views[0].shape else [view.insert(0) for view in views]


def lanes_for(extent: int, target: Target) -> int:
    """How many elements of a row to take at once: two registers of 32 bits where that fits."""
    wide = 2 * target.lanes
    if not is_fixed(extent):
        return wide if estimate(extent) >= 4 * wide else target.lanes
    if extent >= wide and (extent >= 4 * wide or -extent % wide < target.lanes):
        return wide
    return min(extent, target.lanes)


def even_part(extent: int, most: int, multiple: int) -> int:
    """The length of equal parts of about `most`, which cover an extent with little overlap."""
    even = ceil_div(extent, ceil_div(extent, most))
    return min(ceil_div(even, multiple) * multiple, extent)

"""Changing what a model takes and gives: cutting it at named tensors, and feeding it pixels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nncli.errors import BadData, suggest
from nncli.graph import Builder, Ref
from nncli.graph.extraction import COMPUTED
from nncli.model import Array, Graph, Lifetime, Model, Operand, Operation, format_shape, tensor
from nncli.ops import Value, bind
from nncli.ops.arguments import F32, Q8
from nncli.ops.numerics.quantization import quantize
from nncli.ops.value import TO_NCHW, TO_NHWC, permuted
from nncli.rewrite.editing import Editor, as_temporary, with_main, with_shapes
from nncli.rewrite.forms import BYTES, concatenate, convert, reshape, slice_parameters
from nncli.rewrite.signedness import unsigned

CHANNEL_COUNTS = (1, 3, 4)


def find_tensor(graph: Graph, name: str) -> int:
    """The tensor of this name, or else the result of the last operation of this name."""
    known = {o.name: o.outputs[0] for o in graph.operations if len(o.outputs) == 1}
    known |= {o.name: i for i, o in enumerate(graph.operands) if o.lifetime in COMPUTED}
    # A copy in another layout has the same name, so the source file's own tensor comes first.
    pairs = (
        pair for o in graph.operations for pair in zip(o.outputs, o.source_outputs, strict=False)
    )
    known |= {graph.operands[i].name: i for i, position in pairs if position is not None}
    known |= dict(
        zip(graph.input_names + graph.output_names, graph.inputs + graph.outputs, strict=True)
    )
    if not name or name not in known:
        fix = suggest(name, known) or "`nncli inspect MODEL --operations` lists the names"
        raise BadData(f'the model computes no tensor "{name}"', fix)
    return known[name]


def cut(model: Model, starts: Sequence[str] = (), ends: Sequence[str] = ()) -> Model:
    """`starts` become inputs, and `ends` replace the outputs. What is not needed is dropped."""
    graph = with_shapes(model).main
    editor = Editor(graph)
    firsts, lasts = ({find_tensor(graph, name): name for name in names} for names in (starts, ends))
    editor.inputs = list(dict.fromkeys([*graph.inputs, *firsts]))
    editor.outputs = list(lasts or graph.outputs)
    for index, name in (firsts | lasts).items():
        editor.operands[index] = replace(graph.operands[index], name=name)
    for index in set(editor.inputs) & set(editor.outputs):
        name = editor.operands[index].name
        raise BadData(f'"{name}" would be both an input and an output, with nothing between')
    for operation in editor:
        # The operation may be needed for its other results, so this one goes to a spare tensor.
        outputs = (
            editor.add_operand(as_temporary(graph.operands[i])) if i in firsts else i
            for i in operation.outputs
        )
        editor.keep(replace(operation, outputs=tuple(outputs)))
    part = editor.finish()

    read = {index for operation in part.operations for index in operation.inputs}
    for index in set(part.inputs) - read:
        if part.operands[index].name in starts:
            raise BadData(f'no output depends on "{part.operands[index].name}"')
    editor = Editor(part)
    editor.inputs = [index for index in part.inputs if index in read]
    for operation in editor:
        editor.keep(operation)
    return with_main(model, editor.finish())


@dataclass(frozen=True)
class Normalization:
    """An image's real values are (pixel − mean) / std: one number, or one for each channel."""

    mean: Sequence[float] = (0.0,)
    std: Sequence[float] = (1.0,)
    channels_first: bool | None = None  # None infers it from the shape
    bgr: bool = False  # the source takes blue first; `mean` and `std` are in its order


class PixelModel(NamedTuple):
    model: Model
    position: int  # of the input that now takes pixels
    source: Operand  # what that input was
    mean: Array
    std: Array
    channels_first: bool
    order: list[int]  # the RGB channel that each of the source's is
    is_built_in: bool  # the input's quantization does the normalizing, so its real values stay

    def source_input(self, pixels: Array) -> Array:
        """What the source model takes for these pixels."""
        real = (pixels[..., self.order].astype(np.float32) - self.mean) / self.std
        stored = quantize(real, Value("", self.source))
        return np.ascontiguousarray(stored.transpose(TO_NCHW) if self.channels_first else stored)


def with_pixel_input(model: Model, name: str, normalization: Normalization) -> PixelModel:
    """The model with a uint8 NHWC input of RGB pixels, which it normalizes itself."""
    graph = with_shapes(model).main
    if name not in graph.input_aliases:
        raise BadData(f'the model has no input "{name}"', suggest(name, graph.input_names))
    name = graph.input_aliases[name]
    position = graph.input_names.index(name)
    index = graph.inputs[position]
    source = graph.operands[index]
    channels_first = _is_channels_first(name, source, normalization.channels_first)
    shape = source.shape or ()
    shape = tuple(shape[axis] for axis in TO_NHWC) if channels_first else shape
    mean, std = (np.array(n, np.float32) for n in (normalization.mean, normalization.std))
    for option, numbers in (("mean", mean), ("std", std)):
        if len(numbers) not in (1, shape[3]):
            raise BadData(
                f"--{option} has {len(numbers)} numbers, but must have one, "
                f"or one for each of {shape[3]} channels"
            )
    if not (std.all() and np.isfinite([*mean, *std]).all()):
        raise BadData("--mean and --std must be finite, and --std must not be 0")

    pixels = replace(tensor(Q8, shape, 1.0, name=name), alias=source.alias)
    is_built_in = _stores_pixels(source, mean, std)
    if is_built_in:
        pixels = replace(pixels, scale=source.scale, zero_point=unsigned(source).zero_point)
    editor = Editor(graph)
    editor.inputs[position] = editor.add_operand(replace(pixels, lifetime=Lifetime.SUBGRAPH_INPUT))
    editor.operands[index] = as_temporary(source)
    first = _first_convolution(graph, index, channels_first)
    builder = Builder()
    x = builder.operand(editor.operands[editor.inputs[position]])
    order = list(range(shape[3] or 0))
    if normalization.bgr and len(order) >= 3:
        order[:3] = 2, 1, 0
    is_swapped, divides = order != sorted(order), bool(first) and source.type is F32
    if is_swapped and not first:
        x = _blue_first(builder, x, len(order))
    # Where the first convolution swaps the channels, they are still RGB here.
    shift, divisor = (n[order] if first and len(n) > 1 else n for n in (mean, std))
    if is_built_in:  # the two conversions cancel once the model is in uint8
        x = _normalized(builder, x, np.zeros(1), np.ones(1), source)
    else:
        x = _normalized(builder, x, shift, np.ones(1) if divides else divisor, source)
    if channels_first and shape[3] == 1 and source.dims:
        x = reshape(builder, x, source.dims)
    elif channels_first:
        x = builder.add("TRANSPOSE", x, perm=TO_NCHW)
    stand_for = Operation("", (), (index,), f"{name}/normalize")
    editor.splice(builder.graph(x), editor.inputs[position : position + 1], stand_for)
    for operation in editor:
        if operation == first and (divides or is_swapped):
            editor.keep(_absorbing(editor, operation, std if divides else None, order))
        else:
            editor.keep(operation)
    made = with_main(model, editor.finish())
    return PixelModel(made, position, source, mean, std, channels_first, order, is_built_in)


def _blue_first(builder: Builder, x: Ref, channels: int) -> Ref:
    def onward(first: int, step: int) -> Ref:
        cuts = [*[slice(None)] * 3, slice(first, None, step)]
        return builder.add("STRIDED_SLICE", x, **slice_parameters(cuts))

    colours = onward(2, -1)
    return colours if channels == 3 else concatenate(builder, [colours, onward(3, 1)], 3)


def _is_channels_first(name: str, source: Operand, stated: bool | None) -> bool:
    shape = source.shape or ()
    layouts = [
        first
        for first in (False, True)
        if stated in (None, first)
        and len(shape) == 4
        and shape[1 if first else 3] in CHANNEL_COUNTS
    ]
    if not layouts or source.type not in (F32, *BYTES):
        raise BadData(
            f'input "{name}" is {source.type} {format_shape(source.shape)}, which is not an image',
            "an image is float32 or 8-bit, has rank 4, and has 1, 3 or 4 channels",
        )
    return layouts[0]


def _stores_pixels(source: Operand, mean: Array, std: Array) -> bool:
    """Whether an 8-bit input's scale and zero point already are this normalization."""
    if not source.quantized:
        return False
    pixels = np.arange(256, dtype=np.float32)[:, None]
    return bool((quantize((pixels - mean) / std, Value("", unsigned(source))) == pixels).all())


def _normalized(builder: Builder, pixels: Ref, mean: Array, std: Array, like: Operand) -> Ref:
    x = convert(builder, "DEQUANTIZE", pixels, tensor(F32))
    if mean.any():
        x = builder.add("ADD", x, -mean)
    if (std != 1).any():
        x = builder.add("DIV", x, std)
    return convert(builder, "QUANTIZE", x, like) if like.quantized else x


def _first_convolution(graph: Graph, index: int, channels_first: bool) -> Operation | None:
    """The CONV_2D that alone reads the image, if there is one.

    The channels' order and a float division by std can move into its weights. The mean cannot move
    into its bias, because the convolution pads with zeros of the normalized image.
    """
    while index not in graph.outputs:
        readers = [operation for operation in graph.operations if index in operation.inputs]
        if len(readers) != 1 or readers[0].type not in ("CONV_2D", "RESHAPE", "TRANSPOSE"):
            break
        op = bind(graph, readers[0])
        if op.pending or op.tensor_indexes[0] != index:
            break
        if op.name == "CONV_2D":
            is_plain = op.nchw == channels_first and op.filter.constant is not None
            return readers[0] if is_plain else None
        if op.name == "TRANSPOSE":
            is_to_nhwc = tuple(op.order) == TO_NHWC
        else:  # of a grey image
            is_to_nhwc = op.x.shape is not None and op.y.shape == permuted(op.x.shape, TO_NHWC)
            is_to_nhwc = is_to_nhwc and op.x.extent(1) == 1
        if not (channels_first and is_to_nhwc):
            break
        index, channels_first = readers[0].outputs[0], False
    return None


def _absorbing(
    editor: Editor, convolution: Operation, std: Array | None, order: Sequence[int]
) -> Operation:
    index = bind(editor.source, convolution).tensor_indexes[1]
    filter = editor.operands[index]
    taps = filter.value() if std is None else filter.value() / std
    changed = editor.add_operand(filter.holding(taps[..., order]))
    return replace(
        convolution, inputs=tuple(changed if i == index else i for i in convolution.inputs)
    )


class EdgeChange(NamedTuple):
    role: str  # "input" or "output"
    name: str
    before: Operand | None  # None if it is new
    after: Operand | None  # None if it is gone


def edge_changes(before: Model, after: Model) -> list[EdgeChange]:
    def traits(operand: Operand | None) -> object:
        if operand is None:
            return None
        return operand.type, operand.open_shape, operand.rank0, operand.scale, operand.zero_point

    before, after = with_shapes(before), with_shapes(after)
    sides = (("input", before.inputs, after.inputs), ("output", before.outputs, after.outputs))
    return [
        EdgeChange(role, name, old.get(name), new.get(name))
        for role, old, new in sides
        for name in old | new
        if traits(old.get(name)) != traits(new.get(name))
    ]

"""Changing the size of an imported model whose source left some extents open."""

import shlex
from collections.abc import Sequence
from dataclasses import replace

from nncli.errors import BadData
from nncli.graph.extraction import with_input_shapes
from nncli.graph.validation import validate
from nncli.model import Dims, Graph, Model, Operand, Shape, agree, common, format_shape, known_dims
from nncli.ops import extra
from nncli.rewrite.editing import with_main
from nncli.rewrite.sizing import with_sizes

# Added to each dynamic dimension, to try a model at a second size. It is large enough to still show
# after five strides of 2, and keeps a dimension divisible by 32.
PROBE_STEP = 64


def probe_shape(operand: Operand) -> Dims | None:
    """Another shape that the source allows for this input, if there is one."""
    if operand.dims is None or not operand.dynamic_axes:
        return None
    return tuple(n + PROBE_STEP * (i in operand.dynamic_axes) for i, n in enumerate(operand.dims))


def opened(model: Model) -> Model | None:
    """The model with unknown extents in place of its dynamic ones.

    None if it no longer works at another size, as when a rewrite has built the default size in.
    """
    main = model.main
    probes = list(map(probe_shape, main.select(main.inputs)))
    if not any(probes):
        return model
    if model.source.sizes_folded:
        return None
    default = validate(model)
    probed = validate(replace(model, main=with_input_shapes(_blanked(main), probes)))
    if not (default.valid and probed.valid):
        return None
    operands = []
    for ours, other in zip(default.model.main.operands, probed.model.main.operands, strict=True):
        shape = common(ours.shape, other.shape)
        if ours.dynamic_axes and known_dims(shape) is not None:
            return None
        operands.append(replace(ours, shape=shape, dynamic_axes=()))
    return replace(default.model, main=replace(main, operands=tuple(operands)))


def _blanked(graph: Graph) -> Graph:
    """Makes unknown every dimension that may depend on a dynamic one."""
    inferred = {i for o in graph.operations if isinstance(o.type, str) for i in o.outputs}

    def shape(index: int, operand: Operand) -> Shape:
        if index in inferred and not (operand.dynamic_axes or operand.rank0):
            return operand.shape and (None,) * len(operand.shape)
        return operand.open_shape

    operands = (replace(o, shape=shape(i, o)) for i, o in enumerate(graph.operands))
    return replace(graph, operands=tuple(operands))


def needs_resizing(operand: Operand, shape: Dims | None) -> bool:
    """Whether `shape` differs from an input's, and only in its dynamic extents."""
    return (
        shape is not None and not agree(operand.shape, shape) and agree(operand.open_shape, shape)
    )


def resized(model: Model, shapes: Sequence[Dims | None]) -> Model:
    """The model with these input shapes fixed, and its arithmetic on them folded.

    None leaves an input, or one extent, as it is.
    """
    main = model.main
    inputs = main.select(main.inputs)
    changed = {
        name: shape
        for name, operand, shape in zip(main.input_names, inputs, shapes, strict=True)
        if shape is not None and needs_resizing(operand, shape)
    }
    if changed:
        if (unsized := opened(model)) is None:
            name, shape = next(iter(changed.items()))
            source, flags = model.source, shape_flags(changed)
            if source.named_by_signature:
                flags = f"--signature {shlex.quote(source.signature)} {flags}"
            raise BadData(
                f'input "{name}" has shape {format_shape(shape)}, '
                f"but the model was imported for {format_shape(model.inputs[name].shape)}",
                f"import the .{source.format or 'tflite'} file with {flags}",
            )
        model = unsized
        shapes = [
            operand.dims if shape is None else shape
            for operand, shape in zip(inputs, shapes, strict=True)
        ]
    main = with_input_shapes(model.main, shapes)
    if any(operand.dynamic_axes and shape for operand, shape in zip(inputs, shapes, strict=True)):
        main = replace(main, operands=tuple(replace(o, dynamic_axes=()) for o in main.operands))
    if any(each.type == extra.SHAPE for graph in model.graphs for each in graph.operations):
        return with_main(model, with_sizes(main, [None] * len(inputs)))
    return replace(model, main=main)


def shape_flags(shapes: dict[str, Dims]) -> str:
    values = (f"{name}={','.join(map(str, dims))}" for name, dims in shapes.items())
    return " ".join(f"--input-shape {shlex.quote(value)}" for value in values)

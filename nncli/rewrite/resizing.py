"""The sizes of an imported model whose source left some extents open.

Such a model may hold a default size, with `dynamic_axes` marking what can change.
"""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace

from nncli import graph as graphs
from nncli.errors import BadData
from nncli.graph import Validation
from nncli.graph.extraction import with_input_shapes
from nncli.graph.validation import require_model
from nncli.model import Graph, Model, Operand, Shape, agree, format_shape
from nncli.model.extents import is_fixed

SIZES_FIXED = (
    "the dynamic extents are fixed at their default size, as NNAPI cannot compute on them; "
    "--input-shape chooses another size"
)


def is_dynamic(graph: Graph) -> bool:
    return any(operand.dynamic_axes for operand in graph.select(graph.inputs))


def opened(model: Model) -> Model | None:
    """The general model: it has unknown extents in place of its dynamic ones.

    None if one of those cannot change, as when a rewrite has built its default size in.
    """
    main = model.main
    if not is_dynamic(main):
        return model
    if model.source.sizes_folded or _pinned(main, shapes := _open_shapes(main)):
        return None
    pairs = zip(main.operands, shapes, strict=True)
    operands = tuple(replace(o, shape=shape, dynamic_axes=()) for o, shape in pairs)
    validation = graphs.validate(replace(model, main=replace(main, operands=operands)))
    return validation.model if validation else None


def at_default_size(model: Model) -> Model:
    """The model as NNAPI gets it, with what it computes from its dynamic extents folded.

    It is the same model if there is no such thing.
    """
    if model.source.sizes_folded or not is_dynamic(model.main):
        return model
    folded = _folded(model)
    if folded.main.operations == model.main.operations:
        return model
    losses = (*model.source.losses, SIZES_FIXED)
    return replace(folded, source=replace(model.source, sizes_folded=True, losses=losses))


def validate(model: Model, feature_level: int | None = None) -> Validation:
    """Finds every problem in a model, its lowest feature level and its shapes.

    With `feature_level`, anything that a phone of that level cannot run is a problem too. A model
    with a default size is judged at that size.
    """
    require_model(model)
    validation = graphs.validate(model, feature_level)
    if validation.feature_level is None or (sized := at_default_size(model)) is model:
        return validation
    return graphs.validate(sized, feature_level)


def without_pinned_axes(graph: Graph) -> Graph:
    """Unmarks the axes of results that an import's own operations allow only one size."""
    operands = list(graph.operands)
    for index in _pinned(graph, shapes := _open_shapes(graph)).difference(graph.inputs):
        axes = (axis for axis in operands[index].dynamic_axes if _is_open(shapes[index], axis))
        operands[index] = replace(operands[index], dynamic_axes=tuple(axes))
    return replace(graph, operands=tuple(operands))


def _blanked(graph: Graph) -> Graph:
    """Makes unknown every extent that may depend on a dynamic one."""
    declared = (o for o in graph.operations if o.is_declared and not graph.branches(o))
    inferred = {index for operation in declared for index in operation.outputs}

    def shape(index: int, operand: Operand) -> Shape:
        if index in inferred and not (operand.dynamic_axes or operand.rank0):
            return operand.shape and (None,) * len(operand.shape)
        return operand.open_shape

    operands = (
        replace(o, shape=shape(i, o), dynamic_axes=()) for i, o in enumerate(graph.operands)
    )
    return replace(graph, operands=tuple(operands))


def _open_shapes(graph: Graph) -> list[Shape]:
    """Each operand's shape, with only the extents that are the same at every size that works."""
    from nncli.rewrite.sizing import related  # a run of a model of one size never needs it

    found = related(_blanked(graph)).graph.operands[: len(graph.operands)]
    return [o.shape and tuple(n if is_fixed(n) and n else None for n in o.shape) for o in found]


def _is_open(shape: Shape, axis: int) -> bool:
    return shape is None or None in shape[axis : axis + 1]


def _pinned(graph: Graph, shapes: Sequence[Shape]) -> set[int]:
    """The operands with a dynamic axis that can have only one size."""
    return {
        index
        for index, operand in enumerate(graph.operands)
        if not all(_is_open(shapes[index], axis) for axis in operand.dynamic_axes)
    }


def _folded(model: Model) -> Model:
    main = model.main
    if not main.children and all(isinstance(each.type, str) for each in main.operations):
        return model
    from nncli.rewrite.editing import with_main
    from nncli.rewrite.narrowing import narrowed
    from nncli.rewrite.sizing import with_sizes

    return with_main(model, narrowed(with_sizes(main, [None] * len(main.inputs))))


def needs_resizing(operand: Operand, shape: Shape) -> bool:
    """Whether `shape` differs from an input's, and only in its dynamic extents."""
    if shape is None or operand.shape is None or not agree(operand.open_shape, shape):
        return False
    return any(shape[axis] != operand.shape[axis] for axis in operand.dynamic_axes)


def resized(model: Model, shapes: Sequence[Shape]) -> Model:
    """The model at these input shapes, with its arithmetic on them folded.

    An input whose shape is None keeps its default size. An extent of None is left open.
    """
    main = model.main
    inputs = main.select(main.inputs)
    changed = {
        name: shape
        for name, operand, shape in zip(main.input_names, inputs, shapes, strict=True)
        if shape is not None and needs_resizing(operand, shape)
    }
    if changed:
        if model.source.sizes_folded or _pinned(main, _open_shapes(main)).difference(main.inputs):
            raise _one_size(model, changed)
        main = _blanked(main)
        shapes = [o.shape if s is None else s for o, s in zip(inputs, shapes, strict=True)]
    elif any(operand.dynamic_axes and shape for operand, shape in zip(inputs, shapes, strict=True)):
        main = replace(main, operands=tuple(replace(o, dynamic_axes=()) for o in main.operands))
    model = replace(model, main=with_input_shapes(main, shapes))
    return model if is_dynamic(main) else _folded(model)


def _one_size(model: Model, changed: dict[str, tuple[int | None, ...]]) -> BadData:
    name, shape = next(iter(changed.items()))
    source, flags = model.source, shape_flags(changed)
    if source.named_by_signature:
        flags = f"--signature {shlex.quote(source.signature)} {flags}"
    return BadData(
        f'input "{name}" has shape {format_shape(shape)}, '
        f"but the model was imported for {format_shape(model.inputs[name].shape)}",
        f"import the .{source.format or 'tflite'} file with {flags}",
    )


def shape_flags(shapes: Mapping[str, Sequence[int | None]]) -> str:
    values = (f"{name}={','.join(map(str, dims))}" for name, dims in shapes.items())
    return " ".join(f"--input-shape {shlex.quote(value)}" for value in values)

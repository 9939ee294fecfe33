"""A library's open extents: the fewest that settle every input's shape, each with its maximum."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from nncli.errors import BadData, shortened, suggest
from nncli.model import Dims, Model, Shape, agree, format_shape
from nncli.model.extents import (
    Assumption,
    Atom,
    Extent,
    Symbol,
    assuming,
    bounds,
    exceeds,
    is_fixed,
    substituted,
    symbol,
    symbols_of,
)
from nncli.rewrite.resizing import opened, resized
from nncli.rewrite.sizing import related

UNNAMED = "extent"


@dataclass(frozen=True)
class Bounded:
    model: Model
    shapes: list[Shape]
    """Of the inputs, in terms of the extents that `resize` takes."""
    assumptions: list[Assumption]
    """That an input whose extent is a sum of others keeps to its own maximum too."""


class _Axis(NamedTuple):
    name: str
    extent: Extent
    most: int | None
    is_first: bool


def bounded(model: Model, max_shapes: Mapping[str, Dims]) -> Bounded:
    """An extent without a maximum takes that of one with its name, or one that it must equal."""
    if max_shapes:
        model = _reopened(model, max_shapes)
    maxima = _maxima(model, max_shapes)
    fixed = [
        None if shape is None else tuple(1 if n == 1 else None for n in shape) for shape in maxima
    ]
    if max_shapes and any(1 in shape for shape in fixed if shape):
        model = resized(model, fixed)
    graph = related(model.main).graph
    inputs = dict(zip(graph.input_names, graph.select(graph.inputs), strict=True))
    axes = [
        _Axis(_name(model, name, axis), extent, most[axis] if most else None, axis == 0)
        for (name, operand), most in zip(inputs.items(), maxima, strict=True)
        for axis, extent in enumerate(operand.shape or ())
        if isinstance(extent, Extent)
    ]
    limited = _limited_symbols(axes)
    unbounded = [
        name
        for name, operand in inputs.items()
        if operand.shape is None
        or not symbols_of(*(n or 0 for n in operand.shape)) <= limited.keys()
    ]
    if unbounded:
        name = shortened(unbounded[0])
        raise BadData(
            f'input "{name}" is {format_shape(model.inputs[unbounded[0]].shape)}, '
            "but a library must know how large it can be",
            f"give its largest shape with --max-shape {name}=..., or fix it with --input-shape",
        )
    with assuming() as assumptions:
        for axis in axes:
            if axis.most and exceeds(substituted(axis.extent, limited.get), axis.most):
                raise BadData(f"{axis.name} is always above its maximum, {axis.most}")
    shapes: list[Shape] = [
        tuple(substituted(n or 0, limited.get) for n in x.shape or ()) for x in inputs.values()
    ]
    return Bounded(model, shapes, assumptions)


def _reopened(model: Model, max_shapes: Mapping[str, Dims]) -> Model:
    if (general := opened(model)) is None:
        raise BadData(
            "the model works only at the size that it was imported for", "leave out --max-shape"
        )
    aliases = general.main.input_aliases
    for name, dims in max_shapes.items():
        if name not in aliases:
            raise BadData(f'the model has no input "{shortened(name)}"', suggest(name, aliases))
        shape = general.inputs[aliases[name]].shape
        if not agree(shape, dims) or min(dims, default=1) < 1:
            raise BadData(
                f'the largest shape of "{shortened(name)}" is given as {format_shape(dims)}, '
                f"but the model takes {format_shape(shape)}"
            )
    return general


def _maxima(model: Model, max_shapes: Mapping[str, Dims]) -> list[Shape]:
    given = {model.main.input_aliases[name]: dims for name, dims in max_shapes.items()}
    by_name = {
        extent_name: most
        for name, dims in given.items()
        for extent_name, most in zip(model.inputs[name].extent_names, dims, strict=False)
        if extent_name
    }

    def inherited(shape: Shape, names: tuple[str, ...]) -> Shape:
        named = dict(enumerate(map(by_name.get, names)))
        return shape and tuple(n or named.get(axis) for axis, n in enumerate(shape))

    return [
        given.get(name) or inherited(x.shape, x.extent_names) for name, x in model.inputs.items()
    ]


def _name(model: Model, input_name: str, axis: int) -> str:
    """It goes into C, so it is an identifier."""
    own = dict(enumerate(model.inputs[input_name].extent_names)).get(axis)
    plain = re.sub(r"[^A-Za-z0-9]+", "_", own or f"{input_name}_axis{axis}")
    return plain.strip("_")[:60] or UNNAMED


def _limited_symbols(axes: list[_Axis]) -> dict[Atom, int]:
    """For each symbol that some maximum bounds: a new one, with that bound and a plain name.

    Batches with one name and bound share it. Exporters repeat the names of other axes too loosely.
    """
    batches: dict[tuple[str, int], int] = {}
    limited: dict[Atom, int] = {}
    names: set[str] = set()
    for old in dict.fromkeys(atom for axis in axes for atom in axis.extent.atoms):
        if not isinstance(old, Symbol):
            continue
        parts = ((axis.most, *axis.extent.without(old)) for axis in axes)
        highs = [
            (most - bounds(rest).low) // weight
            for most, rest, weight in parts
            if most and is_fixed(weight) and weight > 0
        ]
        if highs:
            own = next((axis for axis in axes if axis.extent == old.extent), None)
            name, high = own.name if own else UNNAMED, max(min(highs), 0)
            unique = f"{name}_{len(names)}" if name in names else name
            names.add(unique)
            limited[old] = symbol(unique, 0, high)
            if own and own.is_first and name != UNNAMED:
                limited[old] = batches.setdefault((name, high), limited[old])
    return limited

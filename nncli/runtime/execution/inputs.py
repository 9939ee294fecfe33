"""Checking a caller's arrays against a model's inputs."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nncli.errors import BadData, OpFailed, suggest
from nncli.model import Array, Graph, Operand, agree, format_shape
from nncli.ops import Catalog, bind
from nncli.rewrite.resizing import needs_resizing, shape_flags

Inputs = Sequence[ArrayLike | None] | Mapping[str, ArrayLike | None]


class InputBinder:
    def __init__(self, graph: Graph, catalog: Catalog, resizes: bool = False) -> None:
        """With `resizes`, a dynamic axis may have another size than its default."""
        self._graph, self._resizes = graph, resizes
        self._names = graph.input_names
        self._operands = graph.select(graph.inputs)
        self._expected = [(catalog.dtype(operand), operand.shape) for operand in self._operands]
        self._numbered = list(enumerate(self._expected))

    def bind(self, inputs: Inputs) -> Sequence[Array | None]:
        """Converts the inputs to arrays as drivers take them, in model order.

        None omits an input.
        """
        # A fast path for the usual case, as some models run in microseconds.
        if type(inputs) is list and len(inputs) == len(self._numbered):
            for number, (dtype, shape) in self._numbered:
                array = inputs[number]
                is_alike = type(array) is np.ndarray and array.dtype is dtype
                if not (is_alike and array.shape == shape and array.flags.carray):
                    break
            else:
                return inputs
        return self._converted(inputs)

    def _converted(self, inputs: Inputs) -> Sequence[Array | None]:
        values = self.in_order(inputs)
        for name, index, value in zip(self._names, self._graph.inputs, values, strict=True):
            if value is None and index in self._required_by:
                reader = self._graph.describe_operation(self._required_by[index])
                raise OpFailed(f'input "{name}" is omitted, but {reader} requires it')
        return [
            None
            if value is None
            else _fit(name, value, operand, dtype, self._is_imported, self._resizes)
            for name, value, operand, (dtype, _) in zip(
                self._names, values, self._operands, self._expected, strict=True
            )
        ]

    @cached_property
    def _is_imported(self) -> bool:
        """NNAPI forbids an empty input, but an imported model keeps its own format's rules."""
        return any(operation.is_imported for operation in self._graph.operations)

    @cached_property
    def _required_by(self) -> dict[int, int]:
        """Maps each required operand to the first standard operation that requires it."""
        readers: dict[int, int] = {}
        for number, operation in enumerate(self._graph.operations):
            if isinstance(operation.type, str):
                for argument, index in bind(self._graph, operation).input_indexes:
                    if not argument.optional:
                        readers.setdefault(index, number)
        return readers

    def in_order(self, inputs: Inputs) -> Sequence[ArrayLike | None]:
        names = self._names
        if isinstance(inputs, Mapping):
            aliases, given = self._graph.input_aliases, {}
            for name, value in inputs.items():
                if name not in aliases:
                    raise BadData(f'the model has no input "{name}"', suggest(str(name), aliases))
                if aliases[name] in given:
                    raise BadData(f'input "{aliases[name]}" is given under both of its names')
                given[aliases[name]] = value
            for name in names:
                if name not in given:
                    raise BadData(f'input "{name}" is missing')
            return [given[name] for name in names]
        if not isinstance(inputs, Sequence):
            raise BadData("inputs must be a list or a mapping by name", "write run([array])")
        if len(inputs) != len(names):
            raise BadData(
                f"{len(inputs)} inputs were given, but the model takes {len(names)}: "
                + ", ".join(names)
            )
        return inputs


def _is_ready(array: Array, operand: Operand, dtype: np.dtype[Any]) -> bool:
    is_laid_out = array.dtype is dtype and array.flags.carray and array.ndim > 0 and array.size > 0
    return is_laid_out and agree(operand.shape, array.shape)


def _fit(
    name: str,
    value: ArrayLike,
    operand: Operand,
    dtype: np.dtype[Any],
    may_be_empty: bool,
    resizes: bool,
) -> Array:
    if type(value) is np.ndarray and _is_ready(value, operand, dtype):
        return value
    try:
        given = np.asarray(value)
    except ValueError as error:
        raise BadData(f'input "{name}" is not a rectangular array of numbers') from error
    shape = given.shape
    if given.size == 1 and given.ndim <= 1 and operand.shape in ((), (1,)):
        shape = operand.dims or ()

    def mismatch(detail: str = "", fix: str = "") -> BadData:
        return BadData(
            f'input "{name}" is {given.dtype} {format_shape(given.shape)}{detail}, '
            f"but the model takes {dtype} "
            f"{format_shape(operand.shape, operand.names_of_extents)} ({operand.type})",
            fix,
        )

    if 0 in shape and not may_be_empty:
        raise mismatch(" and so empty, which NNAPI forbids")
    if needs_resizing(operand, shape) and not resizes:
        flags = shape_flags({name: shape})
        raise mismatch(fix=f"load it with {flags}; in Python, input_shapes={ {name: shape} }")
    if not agree(operand.open_shape, shape) or (not shape and operand.shape is None):
        raise mismatch()
    if given.dtype != dtype and not {given.dtype.kind, dtype.kind} <= set("biuf"):
        raise mismatch()
    with np.errstate(all="ignore"):
        array: Array = np.require(given, dtype, ["C", "A", "E"])
    if given.dtype != dtype:
        lost = np.isinf(array) & np.isfinite(given) if dtype.kind == "f" else array != given
        if lost.any():
            raise mismatch(f" and holds {given[lost].flat[0]}")
    return array.reshape(shape)

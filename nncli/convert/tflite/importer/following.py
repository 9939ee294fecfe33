"""A builder that knows a formula for each open extent, and for the integers computed from them.

Lowerings ask it which extents are fixed or equal. The graph itself holds no formula.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from nncli.graph import Builder, Ref
from nncli.graph.builder import RuleBroken
from nncli.model import Array, ExtensionCode, Graph, Operand, Operation, Shape, known_dtype
from nncli.model.extents import Atom, Undecided, assuming, atoms_of, is_fixed, substituted, symbol
from nncli.ops import STANDARD, Op, Unknown, Violation, check, extra
from nncli.rewrite.editing import Editor
from nncli.rewrite.evaluating import constant_results, symbolic_results, takes_formulas


class Follower(Builder):
    def __init__(self, name: str = "") -> None:
        super().__init__(name)
        self._followed: dict[int, Operand] = {}  # by index, where it says more than the operand
        self._defaults: dict[Atom, int] = {}

    def followed(self, ref: Ref) -> Operand:
        """The operand with formulas for its open extents, and with its value if that is known."""
        return self._followed.get(ref.index, ref.operand)

    def at_default(self, ref: Ref) -> Operand:
        """The operand at the inputs' default size. A value that follows from that is a constant."""
        operand = self.followed(ref)
        if operand.symbolic is not None:
            values = np.vectorize(self._default, [object])(operand.symbolic)
            return _with_value(operand, values) if is_fixed(*values.flat) else ref.operand
        return operand if operand.data is not None else self._sized(ref.index, ref.operand)

    def with_default_sizes(self, graph: Graph) -> Graph:
        """The finished graph at the inputs' default size, with its dynamic axes marked."""
        operands = list(graph.operands)
        for index, place in self.computed_indexes(graph).items():
            operands[place] = self._sized(index, operands[place])
        return replace(graph, operands=tuple(operands))

    def without_leftovers(self, graph: Graph) -> Graph:
        """The finished graph without the arithmetic whose results became constants."""
        places = self.computed_indexes(graph)
        known = {places[i] for i, o in self._followed.items() if i in places and _has_value(o)}
        if not known:
            return graph
        needed, kept = set(graph.outputs), []
        for operation in reversed(graph.operations):
            if not (known.issuperset(operation.outputs) and needed.isdisjoint(operation.outputs)):
                kept.append(operation)
                needed.update(operation.inputs)
        editor = Editor(graph)
        for operation in reversed(kept):
            editor.keep(operation)
        return editor.finish(prune=False)

    def operand(self, operand: Operand) -> Ref:
        """Dynamic axes become open, and their extents are kept as the default size."""
        given = operand.shape or ()
        if operand.dynamic_axes:
            operand = replace(operand, shape=operand.open_shape, dynamic_axes=())
        ref = super().operand(operand)
        self._followed.pop(ref.index, None)  # of an attempt that was undone
        if None in (shape := operand.shape or ()):
            formulas = tuple(
                symbol(f"{operand.name}[{i}]") if n is None else n for i, n in enumerate(shape)
            )
            self._followed[ref.index] = replace(operand, shape=formulas)
            for formula, size in zip(formulas, given, strict=True):
                self._defaults |= {atom: size for atom in atoms_of(formula) if size}
        return ref

    def operation(
        self,
        type: str | ExtensionCode,
        inputs: Sequence[Ref | Operand],
        outputs: Sequence[Ref | Operand],
        **labels: Any,
    ) -> tuple[Ref, ...]:
        read, described = self._refs(inputs), [y for y in outputs if isinstance(y, Operand)]
        is_new = len(described) == len(outputs) and Operation(type, (), ()).is_declared
        if not (is_new and (op := self._checked(type, read, described))):
            return super().operation(type, read, outputs, **labels)
        shapes = [
            _formulas(y.stored_shape, old) for y, old in zip(op.results, described, strict=True)
        ]
        results = list(map(_described, described, shapes))
        refs = super().operation(type, read, results, **labels)
        for ref, shape in zip(refs, shapes, strict=True):
            if shape and not is_fixed(*shape):
                fresh = self.followed(ref)
                pairs = zip(shape, fresh.shape or (), strict=True)
                self._followed[ref.index] = replace(fresh, shape=tuple(a or b for a, b in pairs))
        for ref, value in zip(refs, _values(op), strict=False):
            self._followed[ref.index] = _with_value(ref.operand, value)
        return refs

    def _checked(
        self, type: str | ExtensionCode, inputs: Sequence[Ref], outputs: Sequence[Operand]
    ) -> Op | None:
        """The operation on formulas, if those can tell more than the builder has found."""
        is_constant = all(x.operand.data is not None for x in inputs)
        if not (
            is_constant or type == extra.SHAPE or any(x.index in self._followed for x in inputs)
        ):
            return None
        if any(x.operand.subgraph for x in inputs):
            return None
        unshaped = [replace(y, shape=None) for y in outputs]  # a file's shapes can be stale
        op = STANDARD.declaration(type)(
            list(map(self.followed, inputs)), unshaped, is_imported=True
        )
        try:
            with assuming():
                for violation in check(op):
                    raise RuleBroken(str(type), violation)
        except (Undecided, Unknown):
            return None
        return op

    def _default(self, extent: int) -> int:
        return substituted(extent, self._defaults.get)

    def _sized(self, index: int, operand: Operand) -> Operand:
        if index not in self._followed or operand.shape is None:
            return operand
        sizes = map(self._default, self._followed[index].dims or ())
        shape = tuple(n if is_fixed(n) and n > 0 else None for n in sizes)
        axes = (axis for axis, n in enumerate(operand.shape) if n != shape[axis])
        return replace(operand, shape=shape, dynamic_axes=tuple(axes))


def _formulas(inferred: Shape, described: Operand) -> Shape:
    """What is inferred of a result's shape, and otherwise what it was described with."""
    given = described.shape
    if inferred is None or 0 in inferred:
        return given
    if given is None or len(given) != len(inferred):
        return tuple(inferred)
    return tuple(n or other for n, other in zip(inferred, given, strict=True))


def _described(result: Operand, shape: Shape) -> Operand:
    plain = shape and tuple(n if is_fixed(n) else None for n in shape)
    return replace(result, shape=plain, rank0=result.rank0 and plain == (1,))


def _values(op: Op) -> Sequence[Array]:
    if op.name == "SHAPE":
        return [] if op.x.shape is None else [np.array(op.x.dims, object)]
    if op.pending or not takes_formulas(op):
        return []
    operands = [x.operand for x in op.tensors if x]
    arrays = [value for x in operands if (value := x.known_value) is not None]
    if len(arrays) == len(operands):
        with suppress(Violation):  # such as an index out of range, which the run will report
            is_constant = all(operand.symbolic is None for _, operand in op.given)
            return constant_results(op) if is_constant else symbolic_results(op, arrays)
    return []


def _has_value(operand: Operand) -> bool:
    return operand.data is not None or operand.symbolic is not None


def _with_value(operand: Operand, value: Array) -> Operand:
    if not is_fixed(*value.flat):
        return replace(operand, shape=value.shape, symbolic=value)
    stored = value.astype(np.int64).astype(known_dtype(operand.type))
    return replace(operand, symbolic=None).holding(stored)

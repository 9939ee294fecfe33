"""Following a graph's extents from its inputs, and folding the arithmetic that it does on them.

One walk serves two ends. `with_sizes` fixes some extents and gives an ordinary graph. `related`
gives every open extent a formula, which the compiler needs.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from math import prod
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from nncli.graph import validate
from nncli.graph.extraction import renumbered
from nncli.model import (
    Array,
    Dims,
    Graph,
    Model,
    Operand,
    OperandType,
    Operation,
    Shape,
    known_dtype,
    merge,
)
from nncli.model.extents import (
    LARGEST_EXTENT,
    Assumption,
    Undecided,
    assuming,
    bounds,
    exceeds,
    is_fixed,
    symbol,
)
from nncli.ops import STANDARD, Op, Trait, Unknown, Violation, extra
from nncli.ops.arguments import Sizes
from nncli.ops.families.control_flow import If, While
from nncli.ops.numerics.quantization import INT32_MAX, INT32_MIN
from nncli.rewrite.editing import as_temporary, derived, pruned
from nncli.rewrite.equalities import Equalities
from nncli.rewrite.evaluating import checked, constant_results, symbolic_results, takes_formulas
from nncli.rewrite.forms import failing_branch

FOLDED_BYTES = 2**26  # of all the constants that folding makes, such as masks


class Measurement(NamedTuple):
    """A tensor that the run computes, and whose elements a later operation takes as extents."""

    operand: int
    symbols: list[int]


@dataclass
class Sized:
    """An operation, with what must be measured for it."""

    operation: Operation
    origin: int  # its index in the graph that was given; for a branch's operation, the IF's
    measurements: list[Measurement] = field(default_factory=list)  # taken before it runs
    found: int | None = None  # the symbol for an extent of its results that the data decides
    obstacle: str = ""  # why its results' extents have no formulas


@dataclass(frozen=True)
class Related:
    """A graph whose shapes hold formulas, and the conditions under which those are right."""

    graph: Graph
    steps: Sequence[Sized]  # one for each of its operations
    given: Sequence[Shape]  # the inputs' shapes, before equal extents were merged
    assumptions: Sequence[Assumption]


def with_sizes(
    graph: Graph, shapes: Sequence[Shape], values: Sequence[Array | None] | None = None
) -> Graph:
    """The graph for these input shapes, with all folded that follows from them.

    An input is also taken to hold its entry in `values`. The result may be invalid, if the shapes
    do not suit the graph.
    """
    walk = _Walk(graph, shapes, values, relates=False)
    sized = replace(walk.graph(walk.steps), operands=tuple(map(_erased, walk.operands)))
    return pruned(sized) if walk.has_changed else sized


def related(graph: Graph, shapes: Sequence[Shape] | None = None) -> Related:
    """Each input extent that `shapes` leaves open gets a symbol of its own."""
    if shapes is not None:
        return _related(graph, shapes)
    if graph not in _RELATED:  # a support query and a compilation both ask
        _RELATED[graph] = _related(graph, [None] * len(graph.inputs))
    return _RELATED[graph]


_RELATED: WeakKeyDictionary[Graph, Related] = WeakKeyDictionary()


def _related(graph: Graph, shapes: Sequence[Shape]) -> Related:
    walk = _Walk(graph, shapes, None, relates=True)
    needed, steps = set(graph.outputs), []
    for step in reversed(walk.steps):
        operation = step.operation
        is_measuring = step.measurements or step.found is not None
        if is_measuring or not walk.has_changed or not needed.isdisjoint(operation.outputs):
            steps.append(step)
            needed.update(operation.inputs, (each.operand for each in step.measurements))
    operands = tuple(map(walk.equalities.applied, walk.operands))
    result = replace(walk.graph(steps[::-1]), operands=operands)
    return Related(result, steps[::-1], walk.given, list(walk.equalities.assumptions))


class _Walk:
    def __init__(
        self,
        graph: Graph,
        shapes: Sequence[Shape],
        values: Sequence[Array | None] | None,
        relates: bool,
    ) -> None:
        self._source, self._relates = graph, relates
        self.operands = list(graph.operands)
        self.steps: list[Sized] = []
        self.equalities = Equalities()
        self.has_changed = False
        self._stand_ins: dict[int, int] = {}  # for each computed operand whose value is known
        self._folded: set[int] = set()  # those stand-ins
        self._writers: dict[int, Operation] = {}
        self._stage, self._budget = 0, FOLDED_BYTES

        for index, name, shape in zip(graph.inputs, graph.input_names, shapes, strict=True):
            operand = self.operands[index]
            merged = merge(operand.shape, shape)
            self.operands[index] = replace(operand, shape=_with_symbols(merged, name))
        self.given = [self.operands[index].shape for index in graph.inputs]
        for index, value in zip(graph.inputs, values or (), strict=False):
            if value is not None:
                self._settle(index, value)
        for origin, operation in enumerate(graph.operations):
            self._visit(operation, origin)

    def graph(self, steps: Sequence[Sized]) -> Graph:
        operations = tuple(step.operation for step in steps)
        known_as = None if self.has_changed else self._source.source_indexes
        return replace(self._source, operations=operations, source_indexes=known_as)

    def _visit(self, operation: Operation, origin: int) -> None:
        step = Sized(self._with_stand_ins(operation), origin)
        if self._is_settled(step.operation):
            self._writers.update(dict.fromkeys(operation.outputs, operation))
            self.steps.append(step)
            return
        try:
            if not operation.is_declared:
                raise Undecided(operation.reason or "it is an extension operation")
            op = self._bound(step.operation)
            if (
                isinstance(op, If)
                and op.tensor_indexes[0] in self._folded
                and op.condition.operand.data
            ):
                branch = op.then_graph if op.condition.operand.value()[0] else op.else_graph
                self._inline(operation, branch, origin)
                return
            if isinstance(op, If | While) and not op.has_known_shapes:
                step.operation = self._with_sized_subgraphs(step.operation, op)
            elif op.pending and self._relates and operation.is_imported:
                self._measure_sizes(step, op)
            self._infer(step)
        except (Undecided, Unknown, Violation) as cause:
            step.obstacle = str(cause)
            for index in operation.outputs:
                self._describe(index, self.operands[index].shape)
        self._writers.update(dict.fromkeys(operation.outputs, operation))
        if not self._relates:  # an ordinary graph computes what is still symbolic
            pairs = zip(operation.inputs, step.operation.inputs, strict=True)
            inputs = (old if self.operands[new].symbolic is not None else new for old, new in pairs)
            step.operation = replace(step.operation, inputs=tuple(inputs))
        self.steps.append(step)

    def _is_settled(self, operation: Operation) -> bool:
        """Whether there is nothing to learn from it, as in most of a model of fixed shapes."""
        if operation.type == extra.SHAPE or not self._folded.isdisjoint(operation.inputs):
            return False
        inputs = [o for o in map(self.operands.__getitem__, operation.inputs) if o.data is None]
        if any(o.subgraph or o.type is OperandType.TENSOR_INT32 for o in inputs):
            return False
        computed = (*inputs, *map(self.operands.__getitem__, operation.outputs))
        return all(o.dims is not None and is_fixed(*o.dims) for o in computed)

    def _with_stand_ins(self, operation: Operation) -> Operation:
        if self._stand_ins.keys().isdisjoint(operation.inputs):
            return operation
        return replace(operation, inputs=tuple(self._stand_ins.get(i, i) for i in operation.inputs))

    def _bound(self, operation: Operation) -> Op:
        inputs = [self.equalities.applied(self.operands[index]) for index in operation.inputs]
        outputs = [self.equalities.applied(self.operands[index]) for index in operation.outputs]
        declaration = STANDARD.declaration(operation.type)
        return declaration(inputs, outputs, operation.inputs, operation.is_imported)

    def _infer(self, step: Sized) -> None:
        op = self._bound(step.operation)
        with assuming() as assumed:
            checked(op)
            for extent in (n for y in op.results for n in y.stored_shape or () if n is not None):
                exceeds(0, extent)
        if self._relates:
            self.equalities.assume(assumed)
            if any(y.data_dependent for y in op.results) and not isinstance(op, If | While):
                self._stage += 1
                step.found = symbol(f"found{self._stage}", 0, _most(op), self._stage)
        for index, y in zip(step.operation.outputs, op.results, strict=True):
            shape = y.stored_shape
            if not self._relates:  # nothing checks the assumptions, so keep only what needs none
                shape = shape and tuple(n if is_fixed(n) else None for n in shape)
            elif step.found is not None and shape is not None:
                shape = tuple(step.found if n is None else n for n in shape)
            self._describe(index, shape)
        self._fold(step.operation, op)

    def _describe(self, index: int, shape: Shape) -> None:
        operand = self.operands[index]
        if shape != operand.shape or operand.dims is None:
            self._stage += shape is not None and None in shape
            shape = _with_symbols(shape, operand.name or f"operand{index}", self._stage)
            self.operands[index] = replace(operand, shape=shape)

    def _fold(self, operation: Operation, op: Op) -> None:
        """Only what follows from an extent is folded. Weights stay as the model stores them."""
        if op.name == "SHAPE" and op.x.shape is not None:
            self._settle(operation.outputs[0], np.array(op.x.dims, object))
            return
        is_new = not self._folded.isdisjoint(operation.inputs)
        if not is_new or op.pending or Trait.RANDOM in op.traits or isinstance(op, If | While):
            return
        arrays = [x.operand.known_value for x in op.tensors if x]
        if any(array is None for array in arrays):
            return
        results: Sequence[Array] = ()
        if all(operand.symbolic is None for _, operand in op.given):
            if self._is_affordable(op):
                with suppress(Violation):  # the run will report it, if it gets this far
                    results = constant_results(op)
        elif takes_formulas(op):
            results = symbolic_results(op, [array for array in arrays if array is not None])
        for index, result in zip(operation.outputs, results, strict=False):
            self._settle(index, result)

    def _is_affordable(self, op: Op) -> bool:
        if any(y.data_dependent or y.stored_shape is None for y in op.results):
            return False
        nbytes = sum(y.size * y.dtype.itemsize for y in op.results)
        if nbytes > self._budget:
            return False
        self._budget -= nbytes
        return True

    def _settle(self, index: int, value: Array) -> None:
        """Has later operations read this value in place of an operand."""
        if not value.size:  # no constant may be empty
            return
        operand = self.operands[index]
        stand_in = as_temporary(operand, shape=value.shape, name=operand.name, rank0=operand.rank0)
        if value.dtype != object:
            stand_in = stand_in.holding(value)
        elif is_fixed(*value.flat):  # as in a run, a number that is too large wraps
            wrapped = np.array([n % 2**64 for n in value.flat], np.uint64).reshape(value.shape)
            stand_in = stand_in.holding(wrapped.astype(known_dtype(operand.type)))
        else:
            if operand.type is OperandType.TENSOR_INT32 and self._relates:
                with assuming() as assumed:  # a run would wrap it, but a formula does not
                    for number in value.flat:
                        exceeds(number, INT32_MAX)
                        exceeds(INT32_MIN, number)
                self.equalities.assume(assumed)
            stand_in = replace(stand_in, symbolic=value)
        self._stand_ins[index] = len(self.operands)
        self._folded.add(len(self.operands))
        self.operands.append(stand_in)
        self.has_changed = True

    def _measure_sizes(self, step: Sized, op: Op) -> None:
        for argument, index in op.input_indexes:
            if isinstance(argument, Sizes) and argument.name in op.pending:
                self._resolve(index, step)
        step.operation = self._with_stand_ins(step.operation)

    def _resolve(self, index: int, step: Sized) -> None:
        """Gives a small tensor formulas, measuring only the numbers that they cannot follow."""
        operand = self.equalities.applied(self.operands[self._stand_ins.get(index, index)])
        if operand.known_value is not None or operand.omitted:
            return
        if (writer := self._writers.get(index)) and writer.is_declared:
            op = self._bound(self._with_stand_ins(writer))
            if not op.pending and takes_formulas(op):
                for source in op.tensor_indexes:
                    self._resolve(source, step)
                writer = self._with_stand_ins(writer)
                self._fold(writer, self._bound(writer))
                if index in self._stand_ins:
                    return
        if operand.dims is None or not is_fixed(*operand.dims):
            raise Undecided(f'the length of "{operand.name}" is not known until run time')
        self._stage += 1
        is_boolean = operand.type is OperandType.TENSOR_BOOL8
        low, high = (0, 1) if is_boolean else (-LARGEST_EXTENT - 1, LARGEST_EXTENT)
        names = (f"measured{self._stage}_{n}" for n in range(prod(operand.dims)))
        symbols = [symbol(name, low, high, self._stage) for name in names]
        step.measurements.append(Measurement(index, symbols))
        self._settle(index, np.array(symbols, object).reshape(operand.dims))

    def _inline(self, operation: Operation, branch: Graph, origin: int) -> None:
        """Replaces an IF with the branch that it always takes."""
        _, *arguments = self._bound(operation).tensor_indexes
        edges = (*branch.inputs, *branch.outputs), (*arguments, *operation.outputs)
        indexes = dict(zip(*edges, strict=True))
        for index, operand in enumerate(branch.operands):
            if index not in indexes:
                indexes[index] = len(self.operands)
                self.operands.append(operand)
        self.has_changed = True
        for inner in branch.operations:
            self._visit(derived(operation, renumbered(inner, indexes)), origin)

    def _with_sized_subgraphs(self, operation: Operation, op: If | While) -> Operation:
        shapes = [_erased(x.operand).shape for x in op.xs]
        values = [x.constant for x in op.xs]
        if isinstance(op, If):
            graphs = [_valid_or_failing(with_sizes(g, shapes, values), g) for g in op.graphs]
        else:
            graphs = _sized_loop(op, shapes, values)
        inputs, new = list(operation.inputs), iter(graphs)
        for position, index in enumerate(inputs):
            if self.operands[index].subgraph is not None:
                inputs[position] = len(self.operands)
                self.operands.append(replace(self.operands[index], subgraph=next(new)))
        self.has_changed = True
        return replace(operation, inputs=tuple(inputs))


def _sized_loop(op: While, shapes: list[Shape], values: list[Array | None]) -> list[Graph]:
    """The carried values keep their first shapes, if the body leaves those unchanged."""
    carried = len(op.body.outputs)
    values[:carried] = [None] * carried
    for tried in shapes, [*[None] * carried, *shapes[carried:]]:
        cond, body = (with_sizes(graph, tried, values) for graph in op.graphs)
        results = (operand.shape for operand in body.select(body.outputs))
        is_steady = all(
            merge(new, old) == new == merge(old, new)
            for new, old in zip(results, tried, strict=False)
        )
        if is_steady and validate(Model(body)) and validate(Model(cond)):
            return [cond, body]
    return list(op.graphs)


def _valid_or_failing(sized: Graph, branch: Graph) -> Graph:
    """A model may hold a branch that does not fit its shapes, as long as it never takes it."""
    problems = validate(Model(sized)).problems
    if not problems:
        return sized
    message = f"it took a branch that does not fit these shapes: {problems[0].message}"
    results = [as_temporary(y, name=y.name, rank0=y.rank0) for y in branch.select(branch.outputs)]
    return failing_branch(branch.name, sized.select(sized.inputs), results, message)


def _most(op: Op) -> int:
    return min(bounds(op.most_found()).high, LARGEST_EXTENT)


def _with_symbols(shape: Shape, name: str, stage: int = 0) -> Dims | None:
    if shape is None:
        return None
    return tuple(
        symbol(f"{name}[{axis}]", stage=stage) if n is None else n for axis, n in enumerate(shape)
    )


def _erased(operand: Operand) -> Operand:
    """Without formulas. Nor can a model declare an extent of 0."""
    if operand.shape is None or (is_fixed(*operand.shape) and 0 not in operand.shape):
        return operand
    return replace(operand, shape=tuple(n if is_fixed(n) and n else None for n in operand.shape))
